"""The commands' arguments and help. The work is imported late, so that --help answers at once."""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from zmixfw import __version__
from zmixfw.cli.options import Recipe
from zmixfw.tables.options import Layout, Roles
from zmixfw.text import printable

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)

Table = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, space-separated text, Parquet or xlsx.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by fit.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of classes: a name, a number from 1, or 'last'.")
]
Output = Annotated[Path | None, Option(metavar="FILE", help="The file to write. Default: standard output.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]

Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row holds names.")]
Delimiter = Annotated[str | None, Option(help="One character, 'tab' or 'space'.")]
Decimal = Annotated[
    str | None, Option(help="The decimal mark, '.' or ','. The other one then groups thousands.")
]
Encoding = Annotated[
    str | None, Option(help="For text that is not UTF-8 and has no byte-order mark, such as cp1252.")
]
Sheet = Annotated[str | None, Option(help="The sheet of an xlsx file.")]
SkipRows = Annotated[int | None, Option(min=0, help="Lines to ignore at the top.")]
Missing = Annotated[
    list[str] | None,
    Option(
        "--missing", "--missing-values", metavar="WORD", help="Another mark of a missing cell. Repeatable."
    ),
]

Drop = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Numeric = Annotated[list[str] | None, Option(metavar="COLUMN", help="Use a column as numbers. Repeatable.")]
Categorical = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Use a column as categories. Repeatable.")
]
Unlabeled = Annotated[
    str | None, Option(metavar="WORD", help="Learn from rows with this label, or none, as unlabelled.")
]

Kernels = Annotated[
    int | None, Option("--kernels", "--n-kernels", min=1, help="How many. Default: the best for the data.")
]
Kernel = Annotated[
    str | None, Option(metavar="PART", help="The family, such as diagonal or student-t:dof=4.")
]
Constraint = Annotated[
    str | None, Option(metavar="PART", help="The scheme, such as aprbf:lam=0.3 or 'adaptive & dirichlet'.")
]
Trainer = Annotated[
    str | None, Option(metavar="PART", help="The trainer, such as em or split:max_kernels=20.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="OPTION=VALUE", help="Any estimator option. Repeatable.")
]
Tune = Annotated[
    bool, Option("--tune", help="Choose and average models by cross-validation. Slower, more accurate.")
]
Preprocess = Annotated[
    bool | None,
    Option(
        "--preprocess/--no-preprocess", help="Allow for rounding, point masses and wild cells. Default: yes."
    ),
]
Seed = Annotated[int, Option(min=0, help="The random seed.")]


def _commands() -> Any:
    from zmixfw.cli import commands

    return commands


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Classify and cluster tables with mixture models.

    \b
    Examples:
      zmixfw evaluate birds.csv --label species
      zmixfw fit birds.csv --label species --out birds.zmix
      zmixfw predict birds.zmix new.csv --proba
      zmixfw show birds.zmix --plot birds.png
    """


@app.command()
def fit(
    table: Table,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    label: Label = None,
    kernels: Kernels = None,
    kernel: Kernel = None,
    constraint: Constraint = None,
    trainer: Trainer = None,
    settings: Settings = None,
    tune: Tune = False,
    preprocess: Preprocess = None,
    seed: Seed = 0,
    drop: Drop = None,
    numeric: Numeric = None,
    categorical: Categorical = None,
    unlabeled: Unlabeled = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_rows: SkipRows = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Train a classifier and save it. Without --label, cluster.

    \b
    Examples:
      zmixfw fit birds.csv --label species --out birds.zmix
      zmixfw fit birds.csv --label species --tune --out birds.zmix
      zmixfw fit birds.csv --drop species --kernel student-t:dof=4 --out clusters.zmix
    """
    layout = Layout(header, delimiter, decimal, encoding, sheet, skip_rows, missing or [])
    roles = Roles(label, drop or [], numeric or [], categorical or [], unlabeled)
    recipe = Recipe(kernels, kernel, constraint, trainer, settings or [], tune, seed, preprocess)
    _commands().fit(table, out, layout, roles, recipe, as_json)


@app.command()
def predict(
    model: Model,
    table: Table,
    out: Output = None,
    proba: Annotated[
        bool, Option("--proba", "--probabilities", help="Add a probability for each class.")
    ] = False,
    typicality: Annotated[
        bool, Option("--typicality", help="Add how typical each row is, from 0 for an outlier to 1.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column to the output. Repeatable.")
    ] = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_rows: SkipRows = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Write a CSV row for each row of a table, in order. Columns are matched by name.

    The table is read as the model's was, unless an option says otherwise.

    \b
    Example:
      zmixfw predict birds.zmix new.csv --proba --keep id --out predictions.csv
    """
    layout = Layout(header, delimiter, decimal, encoding, sheet, skip_rows, missing or [])
    _commands().predict(model, table, out, layout, keep or [], proba, typicality, as_json)


@app.command()
def impute(
    table: Table,
    out: Output = None,
    sample_posterior: Annotated[
        bool, Option("--sample-posterior", help="Draw the cells. Each seed gives one of several imputations.")
    ] = False,
    seed: Seed = 0,
    drop: Drop = None,
    numeric: Numeric = None,
    categorical: Categorical = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_rows: SkipRows = None,
    missing: Missing = None,
) -> None:
    """Write a table as CSV, with its missing cells filled. Other cells, and columns left out, are copied.

    \b
    Example:
      zmixfw impute birds.csv --out filled.csv
    """
    layout = Layout(header, delimiter, decimal, encoding, sheet, skip_rows, missing or [])
    roles = Roles(None, drop or [], numeric or [], categorical or [], None)
    _commands().impute(table, out, layout, roles, seed, sample_posterior)


@app.command()
def evaluate(
    table: Table,
    label: Annotated[
        str, Option(metavar="COLUMN", help="The column of classes: a name, a number from 1, or 'last'.")
    ],
    folds: Annotated[int, Option(min=2, help="The number of folds.")] = 5,
    compare: Annotated[
        bool, Option("--compare", help="Also try each sharing scheme on the same folds.")
    ] = False,
    kernels: Kernels = None,
    kernel: Kernel = None,
    constraint: Constraint = None,
    trainer: Trainer = None,
    settings: Settings = None,
    tune: Tune = False,
    preprocess: Preprocess = None,
    seed: Seed = 0,
    drop: Drop = None,
    numeric: Numeric = None,
    categorical: Categorical = None,
    unlabeled: Unlabeled = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_rows: SkipRows = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Print the cross-validated error, log loss and AUC, and a confusion matrix.

    \b
    Example:
      zmixfw evaluate birds.csv --label species --compare
    """
    layout = Layout(header, delimiter, decimal, encoding, sheet, skip_rows, missing or [])
    roles = Roles(label, drop or [], numeric or [], categorical or [], unlabeled)
    recipe = Recipe(kernels, kernel, constraint, trainer, settings or [], tune, seed, preprocess)
    _commands().evaluate(table, layout, roles, recipe, folds, compare, as_json)


@app.command()
def show(
    model: Model,
    table: Annotated[
        Path | None,
        Argument(metavar="[TABLE]", help="Rows to draw, coloured by their classes if it has them."),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Describe a saved model.

    \b
    Example:
      zmixfw show birds.zmix birds.csv --plot birds.png
    """
    _commands().show(model, table, plot, as_json)


@app.command()
def plugins(as_json: Json = False) -> None:
    """List every kernel, constraint, trainer and back end, with its provider and options."""
    _commands().plugins(as_json)


@app.command()
def verify(
    kind: Annotated[str, Argument(metavar="KIND", help="kernel, constraint, trainer or backend.")],
    name: Annotated[str, Argument(metavar="NAME", help="The part, with its options if any.")],
    examples: Annotated[int, Option(min=1, help="Examples for each property.")] = 10,
    as_json: Json = False,
) -> None:
    """Run the verification kit on a part. The exit status is 1 if a property fails.

    \b
    Example:
      zmixfw verify kernel student-t:dof=4
    """
    if not _commands().verify(kind, name, examples, as_json):
        raise typer.Exit(1)


def _complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status. A user's mistake is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("Warning", message)
        try:
            return int(app(arguments or ["--help"], prog_name="zmixfw", standalone_mode=False) or 0)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except ModuleNotFoundError as error:
            _complain(
                "Error", f"this needs {error.name}. Install zmixfw with its extras: '.[cli,plot,testing]'."
            )
        except OSError as error:
            _complain("Error", f"{error.filename}: {error.strerror}." if error.filename else error)
        except (ValueError, TypeError, NotImplementedError, MemoryError) as error:
            _complain("Error", error)
        except Exception as error:
            if not hasattr(error, "format_message"):  # the parser's errors have no public base class
                raise
            _complain("Error", f"{error.format_message()} See --help.")
            return 2
    return 1
