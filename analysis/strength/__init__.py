"""Is the standard protocol as strong as its peers?"""
