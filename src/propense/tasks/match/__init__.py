"""Which items should be candidates for this user?"""
