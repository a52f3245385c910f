"""From a table to `Impressions`: the columns' roles and kinds, conversion, and the held-out rows."""
