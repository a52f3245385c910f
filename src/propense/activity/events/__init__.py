"""Reads an event log into each user's history.

`reading.read_log` is the way in. It finds the `columns`, types each batch (`converting`), gathers the batches
(`collecting`, or `distributed` on a cluster), orders them by user (`sorting`) and returns a `history.EventLog`.
"""
