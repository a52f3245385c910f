"""Will this impression be clicked?"""
