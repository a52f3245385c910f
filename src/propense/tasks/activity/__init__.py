"""Will this user be back within the horizon?"""
