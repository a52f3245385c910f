"""Candidate sources. `base` has their protocol, `inputs` what they are given, and `registry` lists them."""
