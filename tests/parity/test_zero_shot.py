"""The seven tasks against lm-evaluation-harness, with its own definitions of them."""

import gzip
import json
from itertools import islice
from pathlib import Path

import datasets
import lm_eval
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
import torch
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml
from transformers import AutoConfig, AutoModelForCausalLM, LlamaTokenizer

_CONTEXT = 256  # Shorter than most of RACE.

# The harness's definition, and the file under zeroshot/.
_TASKS = {
    "arc_easy": ("arc/arc_easy.yaml", "arc_easy/test.jsonl.gz"),
    "arc_challenge": ("arc/arc_challenge.yaml", "arc_challenge/test.jsonl.gz"),
    "boolq": ("super_glue/boolq/default.yaml", "boolq/validation.jsonl.gz"),
    "hellaswag": ("hellaswag/hellaswag.yaml", "hellaswag/hellaswag_val_subset.jsonl"),
    "piqa": ("piqa/piqa.yaml", "piqa/valid.jsonl"),
    "race": ("race/race.yaml", "race_high/test.jsonl.gz"),
    "lambada_openai": ("lambada/lambada_openai.yaml", "lambada_openai/lambada_test.jsonl.gz"),
}


def _problems(record):
    rows = zip(record["questions"], record["answers"], record["options"], strict=True)
    return [{"question": q, "answer": a, "options": o} for q, a, o in rows]


def _hub_rows(task, folder, limit):
    """The records, in the form that the harness downloads."""
    path = folder / _TASKS[task][1]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in islice(file, limit)]
    match task:
        case "boolq":
            return [{"label": int(row.pop("answer"))} | row for row in rows]
        case "hellaswag":
            return [row | {"label": str(row["label"])} for row in rows]
        case "piqa":
            labels = (folder / "piqa/valid-labels.lst").read_text().split()
            return [row | {"label": int(label)} for row, label in zip(rows, labels, strict=False)]
        case "race":
            return [{"article": r["article"], "problems": repr(_problems(r))} for r in rows]
    return rows


def harness(model, rows_by_task, **options):
    tasks = []
    for name, rows in rows_by_task.items():
        config = load_yaml(Path(lm_eval.tasks.__path__[0]) / _TASKS[name][0], resolve_func=True)
        data = datasets.Dataset.from_list(rows)
        splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), data))
        config["custom_dataset"] = lambda splits=splits, **_: splits
        tasks.append(ConfigurableTask(config=config))
    wrapped = HFLM(str(model), device="cpu", dtype="float32", batch_size=8, **options)
    manager = TaskManager(include_defaults=False)  # The default one reads 14,000 definitions.
    return lm_eval.simple_evaluate(wrapped, tasks=tasks, task_manager=manager, bootstrap_iters=10)


def ours(starmoe, model, task, data, examples, *options):
    command = ["eval", model, "--task", task, "--data", data, "--precision", "fp32", "--json"]
    report = json.loads(starmoe(*command, "--examples", examples, *options))
    return report, [json.loads(line) for line in examples.read_text().splitlines()]


def assert_same_items(items, samples):
    for item, sample in zip(items, samples, strict=True):
        scores = [score for score, _ in sample["filtered_resps"]]
        assert item["log_probabilities"] == pytest.approx(scores, rel=1e-5, abs=1e-4)
        assert (item["acc"], item.get("acc_norm")) == (sample["acc"], sample.get("acc_norm"))


def _random_model(folder, vocab_size):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "mixtral", vocab_size=vocab_size, hidden_size=16, intermediate_size=8, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1, num_local_experts=4, initializer_range=0.3,
        max_position_embeddings=_CONTEXT, tie_word_embeddings=True,
    )  # fmt: skip
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def byte_level(real_data, tmp_path_factory):
    """A random model whose tokenizer adds no special tokens."""
    folder = _random_model(tmp_path_factory.mktemp("model"), 50304)
    (folder / "tokenizer.json").symlink_to(real_data / "tokenizers/gpt-neox-olmo/tokenizer.json")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_every_item_of_every_task(starmoe, byte_level, real_data, tmp_path, long):
    data, count = real_data / "zeroshot", 24 if long else 3
    expected = harness(byte_level, {task: _hub_rows(task, data, count) for task in _TASKS})
    options = ("--limit", str(count), "--ranks", "2", "--expert-ranks", "2", "--folder", tmp_path)
    report, items = ours(starmoe, byte_level, "zero_shot", data, tmp_path / "items", *options)
    headlines = []
    for task in _TASKS:
        assert_same_items([i for i in items if i["task"] == task], expected["samples"][task])
        theirs = {k.removesuffix(",none"): v for k, v in expected["results"][task].items()}
        metrics = ("acc", "acc_stderr", "acc_norm", "acc_norm_stderr", "perplexity")
        found = {name: value for name, value in report["tasks"][task].items() if name in metrics}
        assert found == pytest.approx({m: theirs[m] for m in metrics if m in theirs}, rel=1e-4)
        headlines.append(theirs.get("acc_norm", theirs["acc"]))
    assert report["examples"] == 7 * count
    assert report["mean"] == pytest.approx(np.mean(headlines))


def test_the_hubs_parquet_files_and_wikihows_markup(starmoe, byte_level, real_data, tmp_path, long):
    data, count = real_data / "zeroshot", 6 if long else 2
    rows = {task: _hub_rows(task, data, count) for task in _TASKS}
    marked_up = [row for row in _hub_rows("hellaswag", data, None) if "[" in row["ctx_a"]]
    rows["hellaswag"] = marked_up[: 2 * count]
    for task, records in rows.items():
        (tmp_path / task / "data").mkdir(parents=True)
        table = pa.Table.from_pylist(records)
        split = "validation" if task in ("boolq", "hellaswag", "piqa") else "test"
        pq.write_table(table[:1], tmp_path / task / f"data/{split}-00000-of-00002.parquet")
        pq.write_table(table[1:], tmp_path / task / f"data/{split}-00001-of-00002.parquet")
        pq.write_table(table[:1], tmp_path / task / "data/train-00000-of-00001.parquet")
    expected = harness(byte_level, rows)["samples"]
    _, items = ours(starmoe, byte_level, "zero_shot", tmp_path, tmp_path / "items")
    for task in _TASKS:
        assert_same_items([item for item in items if item["task"] == task], expected[task])


def test_a_start_token_and_greedy_answers(starmoe, real_data, tmp_path, long):
    model = _random_model(tmp_path / "model", 32000)
    (model / "tokenizer.model").symlink_to(real_data / "tokenizers/llama2/tokenizer.model")
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": False}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = LlamaTokenizer.from_pretrained(model)
    assert tokenizer("a").input_ids[0] == 1
    network = AutoModelForCausalLM.from_pretrained(model)
    pieces = sentencepiece.SentencePieceProcessor(str(model / "tokenizer.model"))
    rows = _hub_rows("lambada_openai", real_data / "zeroshot", 16 if long else 6)
    for row in list(rows):
        likeliest = network(torch.tensor([tokenizer(row["text"]).input_ids])).logits[0, -1].argmax()
        rows.append({"text": row["text"] + pieces.id_to_piece(likeliest.item()).replace("▁", " ")})
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = harness(model, {"lambada_openai": rows}, tokenizer=tokenizer)["samples"]
    report, items = ours(starmoe, model, "lambada_openai", tmp_path, tmp_path / "items")
    assert 0 < report["acc"] < 1
    assert_same_items(items, expected["lambada_openai"])
