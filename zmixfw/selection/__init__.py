"""Choose whatever the user left open. `request.py` is the way in.

`search.py` is the one driver. `clusters/` and `classes/` each give it a proposer, which says what to try
next, and a scorer, which trains and scores that. Their `choice.py` turns the trials into one fitted model.
"""
