"""The report: first what it says, as plain values, and then one offline HTML page of that."""
