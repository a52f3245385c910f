"""The click task: will this impression be clicked?"""
