"""The activity task: will this user be back within the horizon?"""
