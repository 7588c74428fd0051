"""The example, from its files to its printed figures."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))

import generate_log  # noqa: E402
import movielens  # noqa: E402
import train_movielens  # noqa: E402

CPU = torch.device("cpu")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
MOVIES = """movieId,title,genres
10,"Good, the Bad",Western|Action
20,B,Drama
30,C,Action
40,D,Drama
50,E,Drama
"""
RATINGS = """userId,movieId,rating,timestamp
7,50,5.0,400
7,20,3.5,200
7,30,4.0,200
7,10,1.0,100
7,40,2.0,300
9,10,4.0,1
9,20,4.0,2
9,30,4.0,3
9,40,4.0,4
9,50,0.5,5
"""


def read(folder, ratings=RATINGS, movies=MOVIES):
    (folder / "ratings.csv").write_text(ratings)
    (folder / "movies.csv").write_text(movies)
    return movielens.read_log(folder)


def features(log):
    """For each feature, each example's bag."""
    count = len(log.clicks)
    ids, offsets, _ = log.batch(torch.arange(count), CPU)
    bags = [bag.tolist() for bag in ids.split(offsets.diff().tolist())]
    return [bags[start : start + count] for start in range(0, len(bags), count)]


def run_example(*arguments):
    command = [sys.executable, EXAMPLES / "train_movielens.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    generate_log.write_log(folder)
    return folder


@pytest.fixture(scope="module", params=DEVICES)
def printed(generated, request):
    """The lines of the example's two tables, as the figures after each name."""
    result = run_example(generated, "--device", request.param)
    assert result.returncode == 0, result.stderr
    assert ("CUDA graph" in result.stdout) == (request.param == "cuda")
    lines = re.findall(r"^(\S+) +([\d,. ]+)$", result.stdout, re.MULTILINE)
    return {name: list(map(float, rest.replace(",", "").split())) for name, rest in lines}


def test_both_models_learn_the_planted_tastes(printed):
    ours, theirs = printed["rowpool"][0], printed["torch.nn.EmbeddingBag"][0]
    assert min(ours, theirs) > 0.8  # Each film's mean rating alone gives 0.65.
    assert ours == pytest.approx(theirs, abs=0.005)


@pytest.mark.parametrize(
    ("name", "row_bytes", "auc_loss"),
    [("float32", 64, 0), ("int8", 20, 0.0005), ("int4", 12, 0.01)],
)
def test_quantized_tables_are_smaller_and_as_good(printed, name, row_bytes, auc_loss):
    size, auc, lookups = printed[name]
    assert size == pytest.approx((1500 + 600 + 8) * row_bytes, abs=3 * 128)
    assert auc == pytest.approx(printed["rowpool"][0], abs=auc_loss)
    assert lookups > 0


@pytest.mark.parametrize("device", DEVICES)
def test_both_models_take_the_same_steps_and_ignore_spare_ids(generated, device):
    log, device = movielens.read_log(generated), torch.device(device)
    batches = [log.batch(examples, device) for examples in log.training[:512].view(8, 64)]
    padded = [batch._replace(ids=torch.cat([batch.ids, batch.ids[:77]])) for batch in batches]
    scores = []
    for inputs, graphed in [(batches, False), (padded, False), (batches, device.type == "cuda")]:
        torch.manual_seed(0)
        models = train_movielens.make_models(log.table_rows, device)
        for model in models.values():
            train_movielens.train(model, inputs, graphed)
            scores.append(model(batches[0]).detach())
    for other in scores[1:]:
        torch.testing.assert_close(other, scores[0], rtol=0, atol=1e-4)


def test_auc_counts_a_tie_as_half():
    scores, clicks = torch.tensor([1.0, 2, 2, 3]), torch.tensor([0.0, 0, 1, 1])
    batch = movielens.Batch(scores, scores, clicks)
    assert train_movielens.held_out_auc(lambda batch: batch.ids, [batch]) == 3.5 / 4


def test_an_example_sees_only_its_own_users_past(tmp_path):
    log = read(tmp_path)
    users, films, genres, history = features(log)
    assert log.table_rows == [2, 5, 3]
    assert users == [[0]] * 5 + [[1]] * 5
    assert films == [[0], [1], [2], [3], [4]] * 2
    assert genres == [[2, 0], [1], [0], [1], [1]] * 2
    assert history[:7] == [[], [0], [0], [0, 1, 2], [0, 1, 2, 3], [], [0]]
    assert log.clicks.tolist() == [0, 0, 1, 0, 1, 1, 1, 1, 1, 0]
    assert log.held_out.tolist() == [4, 9]
    assert log.training.tolist() == [0, 1, 2, 3, 5, 6, 7, 8]


def test_no_feature_depends_on_a_rating(tmp_path):
    assert features(read(tmp_path, RATINGS.replace("4.0", "1.0"))) == features(read(tmp_path))


def test_history_keeps_the_latest_films(tmp_path, monkeypatch):
    monkeypatch.setattr(movielens, "MAX_HISTORY", 2)
    assert features(read(tmp_path))[3][4] == [2, 3]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n") + ",,\n",
        lambda text: text.replace(",", ", ").replace("|", " | "),
        lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
        lambda text: text.upper().replace("DRAMA", "drama.", 1),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("userId", "User Id").replace("movieId", "movie_id"),
    ],
    ids=["windows", "blank rows", "spaces", "reversed", "spelling", "semicolons", "tabs", "names"],
)
def test_the_way_of_saving_does_not_matter(tmp_path, resave):
    clean, resaved = read(tmp_path), read(tmp_path, resave(RATINGS), resave(MOVIES))
    assert features(resaved) == features(clean)
    assert torch.equal(resaved.clicks, clean.clicks)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rating,", "stars,", "ratings.csv: no column 'rating'"),
        ("title", "genres", "movies.csv: two columns are named 'genres'"),
        ("genres", "kinds", "movies.csv: no column 'genres'"),
        ("7,20,3.5", "\n7,20,good", "ratings.csv, line 4: rating 'good' is not a number"),
        ("7,20,3.5", "7,20,35", "line 3: rating '35.0' is not a number from 0.5 to 5"),
        ("7,20,3.5", "7,20,", "line 3: rating is empty"),
        ("7,20,3.5", "7,20,3,5", "line 3, saw 5"),
        ("7,50,5.0", "7,50,4,5", "line 2 has more fields"),
        ("7,20,", "7.5,20,", "line 3: userId '7.5' is not a whole number"),
        ("7,20,", "7,21,", "line 3: movieId '21' is not in movies.csv"),
        ("7,20,", "7,50,", "line 3: movieId '50' was already rated"),
        ("20,B", "10,B", "movies.csv, line 3: movieId '10' is listed twice"),
        ("0.5,5", "4.5,5", "too few ratings"),
        (RATINGS, "", "ratings.csv: No columns"),
        (RATINGS, RATINGS.splitlines()[0], "ratings.csv: no rows"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_data_is_named(tmp_path, old, new, message):
    with pytest.raises(movielens.DataError, match=re.escape(message)):
        read(tmp_path, RATINGS.replace(old, new), MOVIES.replace(old, new))


def test_a_missing_file_gets_one_line(tmp_path):
    (tmp_path / "movies.csv").write_text(MOVIES)
    result = run_example(tmp_path)
    assert result.returncode == 1
    assert result.stderr == f"error: {tmp_path / 'ratings.csv'}: No such file or directory\n"


def test_generating_never_overwrites(tmp_path):
    (tmp_path / "movies.csv").write_text(MOVIES)
    with pytest.raises(FileExistsError):
        generate_log.write_log(tmp_path, users=2)
    assert (tmp_path / "movies.csv").read_text() == MOVIES


@pytest.mark.parametrize("number", ["1.05E+09", "1e9"])
def test_a_number_that_a_spreadsheet_shortened_is_refused(tmp_path, number):
    message = re.escape(f"line 6: timestamp '{number}' has an exponent")
    with pytest.raises(movielens.DataError, match=message):
        read(tmp_path, RATINGS.replace(",300", f",{number}"))
