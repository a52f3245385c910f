"""The match task: which items should be candidates for this user?"""
