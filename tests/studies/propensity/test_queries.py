"""The files of queries that the dial reads."""

from sakiko_jax.data.queries import read_queries


def test_the_benchmarks_load(benchmarks, tmp_path):
    popqa = read_queries("popqa", benchmarks / "popqa" / "popqa_longtail.jsonl")
    gsm8k = read_queries("gsm8k", benchmarks / "gsm8k" / "test.jsonl")
    assert (len(popqa), max(q.popularity for q in popqa), len(gsm8k)) == (1399, 99, 1319)
    assert all(q.answers[0].replace(",", "").lstrip("-").isdigit() for q in gsm8k)


def test_the_published_forms_of_popqa_and_bbh_load(tmp_path):
    (tmp_path / "p.tsv").write_text(
        'question\tpossible_answers\ts_pop\nWho?\t"[""A"", ""B""]"\t12\n'
    )
    (tmp_path / "t.json").write_text('{"examples": [{"input": "Which?", "target": "(A)"}]}')
    (popqa,), (bbh,) = read_queries("popqa", tmp_path / "p.tsv"), read_queries("bbh", tmp_path)
    assert (popqa.answers, popqa.popularity, bbh.answers) == (("A", "B"), 12, ("(A)",))
