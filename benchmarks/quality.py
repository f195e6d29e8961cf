"""What the defaults and recipes score, beside baselines: `make quality`."""

import csv
from pathlib import Path
from statistics import mean, stdev

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.workbench import FASHION, PUBLIC, run_parts, train

TABLES = {
    "penguins": ("penguins/penguins.csv", ",", "species"),
    "telco": ("telco_churn/Telco-Customer-Churn.csv", ",", "Churn"),
    "bank": ("bank_marketing/bank.csv", ";", "y"),
    "red wine": ("wine_quality/winequality-red.csv", ";", "quality"),
    "white wine": ("wine_quality/winequality-white.csv", ";", "quality"),
}
RESNET = ["model=timm", "optimizer.lr=0.01"]
BACKBONES = {
    "DINOv2-small, frozen": [],
    "ResNet-18, frozen": RESNET,
    # A transform gets each photo at its original size, so nothing is shrunk before the crop.
    "ResNet-18, frozen, on unshrunk photos": [*RESNET, "dataset.transform=copy:copy"],
    "ResNet-18, unfrozen after 5 epochs": [
        *RESNET,
        "model.unfreeze_after=5",
        "optimizer.backbone_factor=0.02",
        "trainer.max_epochs=8",
    ],
}


def tables(work: Path) -> None:
    """Each fifth of a table is the test set once. Boosting trains on all the rest."""
    gaps = []
    for name, (file, separator, target) in TABLES.items():
        frame = pd.read_csv(PUBLIC / file, sep=separator, na_values=[" "])
        inputs = frame.drop(columns=[target, "customerID"], errors="ignore")
        inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
        if target == "quality":
            metric, task = "r2", "regression"
            boosting, splitter = HistGradientBoostingRegressor, KFold
        else:
            metric, task = "accuracy", "auto"
            boosting, splitter = HistGradientBoostingClassifier, StratifiedKFold
        folds = splitter(5, shuffle=True, random_state=0)
        our_scores, boosting_scores, times = [], [], []
        for fold, (rest, test) in enumerate(folds.split(inputs, frame[target])):
            frame.iloc[rest].to_csv(work / "train.csv", index=False)
            frame.iloc[test].to_csv(work / "test.csv", index=False)
            overrides = ["dataset=csv", f"dataset.target={target}", f"dataset.task={task}"]
            overrides += [
                f"dataset.path={work / 'train.csv'}",
                f"dataset.test_path={work}/test.csv",
            ]
            result, seconds = train(overrides, work / f"{name}{fold}", work / "cache")
            our_scores.append(result["metrics"][f"test_{metric}"])
            times.append(seconds)
            peer = boosting(random_state=0).fit(inputs.iloc[rest], frame[target].iloc[rest])
            boosting_scores.append(peer.score(inputs.iloc[test], frame[target].iloc[test]))
        gaps.append(mean(our_scores) - mean(boosting_scores))
        print(
            f"{name}, {metric}: feedline {mean(our_scores):.3f}, "
            f"boosting {mean(boosting_scores):.3f}, "
            f"difference {gaps[-1]:+.3f}, slowest run {max(times):.0f} s"
        )
    print(f"Mean difference: {mean(gaps):+.4f}")


def flowers(work: Path) -> None:
    """Reports the last epoch's score, because picking the best epoch would flatter it."""
    for number, (name, recipe) in enumerate(BACKBONES.items()):
        scores, times = [], []
        for fold in range(5):
            overrides = [
                f"dataset.path={PUBLIC / 'flowers/images'}",
                "experiment=finetune",
                *recipe,
            ]
            overrides += ["split.folds=5", f"split.fold={fold}"]
            folder = work / f"{number}-{fold}"
            _, seconds = train(overrides, folder, work / "cache")
            times.append(seconds)
            with (folder / "metrics.csv").open() as file:
                *_, last_epoch = csv.DictReader(file)
            scores.append(float(last_epoch["val_accuracy"]))
        print(
            f"{name}: {mean(scores):.3f}, std {stdev(scores):.3f}, slowest fold {max(times):.0f} s"
        )


def fashion(work: Path) -> None:
    overrides = ["dataset=mnist", f"dataset.path={FASHION}", "experiment=thumbnails"]
    result, seconds = train(overrides, work / "run", work / "cache")
    print(
        f"Fashion-MNIST: test accuracy {result['metrics']['test_accuracy']:.4f} in {seconds:.0f} s"
    )


if __name__ == "__main__":
    run_parts(tables, flowers, fashion)
