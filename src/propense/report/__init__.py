"""The parts of a report: its content as plain values, charts, and templates for one offline HTML page.

Each task's ``report`` module says what its page has, and its ``templates`` folder holds the sections that only it has.
"""
