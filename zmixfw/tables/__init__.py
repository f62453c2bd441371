"""Read users' tables as data frames for the estimators. Needs the `cli` extra.

`reading` opens a file as a `Table`. `training` and `prediction` turn that into features, and a `Memory`
goes from the first to the second. Nothing is imported here, so that `options` loads without NumPy.
"""
