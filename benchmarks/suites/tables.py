"""Score `lazulite train` beside scikit-learn's boosted trees and linear models.

The folder that `--tables` names holds CSV files, and a `tables.json` that describes each:

    {"rentals.csv": {"target": "count", "task": "regress", "ordered": true}}

A fifth of each table is kept for the test: the last rows if it is ordered, and else random ones.
"""

import contextlib
import io
import json
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Options, isolated
from benchmarks.report import print_table


class Problem(NamedTuple):
    path: Path
    target: str
    task: str
    ordered: bool

    def parts(self) -> list[Any]:
        """The training rows and the test rows, as data frames."""
        import pandas as pd
        from sklearn.model_selection import train_test_split

        frame = pd.read_csv(self.path)
        if self.ordered:
            return train_test_split(frame, test_size=0.2, shuffle=False)
        labels = frame[self.target] if self.task == "classify" else None
        return train_test_split(frame, test_size=0.2, random_state=0, stratify=labels)

    def score(self, truth: Any, predicted: np.ndarray, classes: Any) -> float:
        """R², or the mean over the classes of each one's AUC against the rest."""
        from sklearn.metrics import r2_score, roc_auc_score

        if self.task == "regress":
            return r2_score(truth, predicted)
        pairs = zip(classes, predicted.T, strict=True)
        return float(np.mean([roc_auc_score(truth == name, shares) for name, shares in pairs]))


def problems(folder: Path) -> list[Problem]:
    described = json.loads((folder / "tables.json").read_text("utf-8"))
    return [Problem(folder / name, **facts) for name, facts in described.items()]


def run(options: Options) -> None:
    if options.tables is None:
        print("\nThe tables suite did not run: name a folder of tables with --tables.")
        return
    chosen = problems(options.tables)
    if options.quick:
        chosen = sorted(chosen, key=lambda problem: problem.path.stat().st_size)[:2]
    rows, scores = [], []
    for problem in chosen:
        score, seconds = isolated(ours, problem)
        trees, linear = cached_baselines(problem)
        best = max(trees, linear)
        scores.append([score, trees, linear, best])
        size = sum(map(len, problem.parts()))
        metric = "R²" if problem.task == "regress" else "AUC"
        figures = [f"{x:.3f}" for x in scores[-1]] + [f"{score - best:+.3f}", f"{seconds:.0f}"]
        rows.append([problem.path.stem, f"{size:,}", metric, *figures])
    means = np.mean(scores, 0)
    rows.append(["mean", "", "", *(f"{x:.3f}" for x in means), f"{means[0] - means[3]:+.3f}", ""])
    print_table(
        "Tables",
        "Scores on a fifth of the rows that no model saw, with default settings.",
        ["", "rows", "score", "lazulite", "trees", "linear", "better", "lead", "CPU seconds"],
        rows,
    )


def ours(problem: Problem) -> tuple[float, float]:
    """The score of the command's model, and the processor time that training took."""
    from lazulite.cli import main
    from lazulite.models import load_predictor

    train, test = problem.parts()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train.to_csv("train.csv", index=False)
        test.drop(columns=problem.target).to_csv("test.csv", index=False)
        options = ["--target", problem.target, "--task", problem.task, "--out", "model", "--quiet"]
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            if main(["train", "train.csv", *options]):
                raise RuntimeError(f"lazulite train failed on {problem.path}")
        seconds = time.process_time() - start
        model = load_predictor("model")
        answers = model.answers("test.csv", probabilities=bool(model.classes), report=len)
    predicted = answers.get("probabilities", answers["prediction"])
    return problem.score(test[problem.target], predicted, model.classes), seconds


def cached_baselines(problem: Problem) -> list[float]:
    """The peers' scores, which are kept in a file beside the table."""
    cache = problem.path.with_suffix(".baselines.json")
    if not cache.exists() or cache.stat().st_mtime < problem.path.stat().st_mtime:
        with warnings.catch_warnings(action="ignore"):
            cache.write_text(json.dumps(baselines(problem)))
    return json.loads(cache.read_text())


def baselines(problem: Problem) -> list[float]:
    """The scores of boosted trees, and of a linear model with a cross-validated penalty."""
    from sklearn import ensemble, linear_model
    from sklearn.compose import make_column_transformer
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

    train, test = problem.parts()
    x, texts, categories = by_hand(train, test, problem.target)
    numbers = [name for name in x if name not in texts + categories]

    def tfidf() -> Any:
        return make_union(
            TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2, sublinear_tf=True),
        )

    ordinal = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
    )
    for_trees = make_column_transformer(
        (ordinal, categories),
        ("passthrough", numbers),
        *((make_pipeline(tfidf(), TruncatedSVD(60, random_state=0)), name) for name in texts),
    )
    for_linear = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        *((tfidf(), name) for name in texts),
    )
    settings = {"categorical_features": list(range(len(categories))) or None, "random_state": 0}
    if problem.task == "regress":
        trees = ensemble.HistGradientBoostingRegressor(**settings)
        linear = GridSearchCV(linear_model.Ridge(), {"alpha": [0.1, 1, 10, 100]}, cv=3)
    else:
        trees = ensemble.HistGradientBoostingClassifier(**settings)
        logistic = linear_model.LogisticRegression(max_iter=300)
        linear = GridSearchCV(logistic, {"C": [0.01, 0.1, 1, 10]}, cv=3, scoring="neg_log_loss")

    scores = []
    for model in (make_pipeline(for_trees, trees), make_pipeline(for_linear, linear)):
        model.fit(x.loc[train.index], train[problem.target])
        predict = model.predict if problem.task == "regress" else model.predict_proba
        classes = getattr(model, "classes_", None)
        scores.append(problem.score(test[problem.target], predict(x.loc[test.index]), classes))
    return scores


def by_hand(train: Any, test: Any, target: str) -> tuple[Any, list[str], list[str]]:
    """All rows with calendar features for their dates, and the names of texts and categories."""
    import pandas as pd

    x = pd.concat([train, test]).drop(columns=target)
    texts, categories = [], []
    for name in list(x.select_dtypes(exclude=["number", "bool"])):
        cells = x[name].dropna().astype(str)
        if cells.str.match(r"\d{4}[-/]\d\d").all():
            when = pd.to_datetime(x.pop(name), utc=True).dt
            x[f"{name} trend"] = when.year + when.day_of_year / 366
            for part, period in {
                "day_of_year": 366,
                "month": 12,
                "day_of_week": 7,
                "hour": 24,
            }.items():
                values = x[f"{name} {part}"] = getattr(when, part)
                x[f"{name} {part} sine"] = np.sin(2 * np.pi * values / period).round(9)
                x[f"{name} {part} cosine"] = np.cos(2 * np.pi * values / period).round(9)
        else:
            is_text = cells.nunique() > 250 and cells.str.split().str.len().mean() >= 2.5
            (texts if is_text else categories).append(name)
            x[name] = x[name].fillna("").astype(str)
    return x.astype(dict.fromkeys(x.select_dtypes("bool"), float)), texts, categories
