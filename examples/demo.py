"""Train and evaluate the classifier on real data that scikit-learn bundles."""

from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, cross_val_score

from zmixfw import MixtureClassifier
from zmixfw.diagnostics import sharing_summary

print("Error over five folds, with default settings and no scaling:")
for name in ("iris", "wine", "breast_cancer", "digits"):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    scores = cross_val_score(
        MixtureClassifier(random_state=0), X, y, cv=StratifiedKFold(shuffle=True, random_state=0)
    )
    print(f"  {name:14} {1 - scores.mean():.1%}")

print("\nWhich species share which kernels, on the two sepal measurements of iris:")
iris = datasets.load_iris()
print(
    sharing_summary(
        MixtureClassifier(4, random_state=0).fit(iris.data[:, :2], iris.target_names[iris.target])
    )
)
