"""What `starmoe eval` reports for GLUE, against transformers, scikit-learn and SciPy."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef
from transformers import BertTokenizer

from classifiers import CONTEXT, small_bert

_ROWS = 150
_METRICS = {
    "acc": accuracy_score,
    "f1": f1_score,
    "matthews": matthews_corrcoef,
    "pearson": lambda gold, predicted: pearsonr(gold, predicted).statistic,
    "spearman": lambda gold, predicted: spearmanr(gold, predicted).statistic,
}


@dataclass(frozen=True)
class Task:
    file: str
    text_columns: tuple[int, ...]
    label_column: int
    metrics: tuple[str, ...] = ("acc",)
    labels: tuple[str, ...] = ("0", "1")  # The files' spellings, in the order of the head.
    header_lines: int = 1
    seq_len: int = CONTEXT

    def read(self, glue, copy):
        """The first rows' texts by column, and their labels. It writes those rows to `copy`."""
        lines = (glue / self.file).read_text().split("\n")[: self.header_lines + _ROWS]
        copy.write_text("\n".join(lines))
        rows = [line.split("\t") for line in lines[self.header_lines :] if line]
        texts = [[row[column] for row in rows] for column in self.text_columns]
        return texts, [row[self.label_column] for row in rows]


_ENTAILMENT = ("entailment", "not_entailment")
_TASKS = {
    "cola": Task("CoLA/dev.tsv", (3,), 1, ("matthews", "acc"), header_lines=0),
    "sst2": Task("SST-2/dev.tsv", (0,), 1),
    "mrpc": Task("MRPC/dev.tsv", (3, 4), 0, ("acc", "f1")),
    "qqp": Task("QQP/heldout_from_train.tsv", (3, 4), 5, ("acc", "f1")),
    "mnli": Task(
        "MNLI/dev_matched.tsv", (8, 9), -1, labels=("entailment", "neutral", "contradiction")
    ),
    "qnli": Task("QNLI/dev.tsv", (1, 2), 3, labels=_ENTAILMENT),
    "rte": Task("RTE/dev.tsv", (1, 2), 3, labels=_ENTAILMENT),
    "wnli": Task("WNLI/dev.tsv", (1, 2), 3),
}
# Cut so short that many pairs are the same, and their predictions tie.
_STSB = Task("STS-B/dev.tsv", (7, 8), 9, ("pearson", "spearman"), labels=(), seq_len=9)


@pytest.fixture(scope="module")
def wordpiece(real_data):
    return BertTokenizer.from_pretrained(real_data / "tokenizers/bert-base-uncased")


@pytest.fixture
def evaluate(starmoe, real_data, wordpiece, tmp_path):
    """Returns the report, the labels, transformers' logits and the file of predictions."""

    @torch.no_grad()
    def run(name, task):
        texts, gold = task.read(real_data / "glue", tmp_path / "rows.tsv")
        inputs = wordpiece(
            *texts, padding=True, truncation=True, max_length=task.seq_len, return_tensors="pt"
        )
        model = small_bert(len(wordpiece), outputs=len(task.labels) or 1)
        model.classifier.bias -= model(**inputs).logits.mean(0)  # So that predictions vary.
        if name == "mnli":
            model.config.id2label = dict(enumerate(task.labels))
        model.save_pretrained(tmp_path)
        wordpiece.save_pretrained(tmp_path)
        report = starmoe(
            "eval", tmp_path, "--task", name, "--data", tmp_path / "rows.tsv",
            "--seq-len", str(task.seq_len), "--precision", "fp32", "--json",
            "--predictions", tmp_path / "predictions", "--examples", tmp_path / "examples",
        )  # fmt: skip
        lines = (tmp_path / "predictions").read_text().splitlines()[1:]
        written = [line.split("\t")[1] for line in lines]
        return json.loads(report), gold, model.double()(**inputs).logits.numpy(), written

    return run


def _assert_same_metrics(report, task, gold, predicted):
    assert report["examples"] == len(gold)
    assert report.keys() & _METRICS.keys() == set(task.metrics)
    for metric in task.metrics:
        expected = _METRICS[metric](gold, predicted)
        print(f"{metric} differs by {abs(report[metric] - expected):.2g} of {expected:.3g}")
        assert expected != 0
        assert report[metric] == pytest.approx(expected, abs=1e-12), metric


@pytest.mark.parametrize("name", _TASKS)
def test_classes(evaluate, name):
    task = _TASKS[name]
    report, gold, logits, written = evaluate(name, task)
    predicted = logits.argmax(1)
    assert np.bincount(predicted, minlength=len(task.labels)).min() > 10
    assert written == [task.labels[output] for output in predicted]
    _assert_same_metrics(report, task, [task.labels.index(label) for label in gold], predicted)


def test_correlations_with_ties(evaluate, tmp_path):
    report, gold, logits, written = evaluate("stsb", _STSB)
    lines = (tmp_path / "examples").read_text().splitlines()
    predicted = np.array([json.loads(line)["prediction"] for line in lines])
    assert predicted == pytest.approx(logits[:, 0], abs=2e-5)
    assert written == [f"{value:.3f}" for value in predicted.clip(0, 5)]
    for values in (gold, predicted):
        assert 10 < len(set(values)) < len(values) - 10
    _assert_same_metrics(report, _STSB, list(map(float, gold)), predicted)
