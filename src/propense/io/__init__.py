"""Input and output of tables.

`sources.open_table` opens files, frames and databases as a `table.Table`, which yields batches of rows. The `readers`
give the cells of text formats as text, `values` converts them to times, numbers, IDs and labels, and `roles` finds
which column is the user, the time and so on. `writers` writes results.
"""
