from pathlib import Path

from tests.cli.runs import MOLECULES, PEOPLE, contents, metrics

FILES = "edges.csv --features x.csv --no-pictures"


def test_a_run_is_fine_tuned_resumed_and_then_predicts_for_other_data(fastgssl):
    fastgssl(f"train dgi {PEOPLE} --no-scores --out run")
    before = contents("run")
    outcome = fastgssl(f"finetune run {FILES} --labels y.csv --epochs 2 --lr 0.1 --out tuned")
    assert "fine-tuned        accuracy" in outcome.out
    assert "from scratch      accuracy" in outcome.out
    assert contents("run") == before

    assert fastgssl("finetune run --out tuned --resume --epochs 3 --no-scratch").status == 0
    assert len(metrics("tuned")["losses"]) == 3
    assert metrics("tuned")["settings"]["learning_rate"] == 0.1
    assert fastgssl(f"embed tuned {FILES} --out new").status == 0
    assert Path("new/predictions.csv").read_bytes() == Path("tuned/predictions.csv").read_bytes()


def test_mistakes_are_named(fastgssl):
    fastgssl(f"train dgi {PEOPLE} --no-scores --out run")
    assert "pass --labels" in fastgssl(f"finetune run {FILES} --out tuned").complaint
    assert "another folder" in fastgssl(f"finetune run {FILES} --out run --overwrite").complaint
    assert not Path("tuned").exists()


def test_infograph_star_is_scored_only_on_graphs_whose_labels_it_has_not_seen(fastgssl):
    outcome = fastgssl(f"train infograph-star {MOLECULES} --out run")
    assert "The model's own predictions (2 tested)" in outcome.out
    fastgssl("embed run bonds.csv --graph-column mol --labels kinds.csv --no-pictures --out new")
    assert metrics("new")["tested"] == metrics("run")["tested"] == 2


def test_a_score_on_labels_that_the_model_may_know_gets_a_note(fastgssl):
    def warns(line):
        outcome = fastgssl(line)
        assert outcome.status == 0
        return "learned from labels before" in " ".join((outcome.out + outcome.err).split())

    fastgssl(f"train dgi {PEOPLE} --no-scores --out run")
    tune = f"{FILES} --labels y.csv --epochs 1 --no-scratch"
    assert not warns(f"finetune run {tune} --out tuned")
    assert not warns(f"finetune tuned {tune} --out same")
    assert warns(f"finetune tuned {tune} --seed 1 --out other")
    assert not warns(f"embed tuned {FILES} --labels y.csv --out again")
    assert warns(f"embed tuned {FILES} --labels y.csv --directed --out directed")
    assert warns("evaluate tuned --labels y.csv")
    assert not warns("evaluate run --labels y.csv")
