"""Turns a folder in MovieLens's format into batches for a click model.

MovieLens is published by GroupLens Research, University of Minnesota, under its own licence. See
F. Maxwell Harper and Joseph A. Konstan, "The MovieLens Datasets: History and Context", ACM
Transactions on Interactive Intelligent Systems 5(4), 2015.
"""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

CLICK_RATING = 4.0  # A rating from this up counts as a click.
MAX_HISTORY = 20
TRAINING_SHARE = 0.8
# The features are user, film, genres and earlier films; the tables are users, films and genres.
FEATURE_TABLES = [0, 1, 2, 1]
FORMAT = "The file must be UTF-8, split by commas, semicolons or tabs, with its header on line 1."


class DataError(Exception):
    """The message names the file, and where it can the line and the value."""


class Batch(NamedTuple):
    ids: torch.Tensor  # Every example's user, then every example's film, and so on.
    offsets: torch.Tensor  # Where each bag of ids starts, and where the last one ends.
    clicks: torch.Tensor


@dataclass(frozen=True)
class Log:
    """One example a rating. Its bags are ranges of `ids`, so histories take no extra memory."""

    table_rows: list[int]
    ids: torch.Tensor
    starts: torch.Tensor  # [feature, example]
    lengths: torch.Tensor  # [feature, example]
    clicks: torch.Tensor
    training: torch.Tensor  # The numbers of each user's earlier examples.
    held_out: torch.Tensor  # And of the latest.

    def batch(self, examples: torch.Tensor, device: torch.device) -> Batch:
        starts, lengths = self.starts[:, examples].flatten(), self.lengths[:, examples].flatten()
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        ids = self.ids[shifts + torch.arange(len(shifts))]
        return Batch(ids.to(device), offsets.int().to(device), self.clicks[examples].to(device))


def read_log(folder: Path) -> Log:
    films = _read_films(folder / "movies.csv")
    ratings = _read_ratings(folder / "ratings.csv", films.index)
    ratings = ratings.sort_values(["userId", "timestamp", "movieId"], ignore_index=True)
    user, users = pd.factorize(ratings["userId"])
    film = films.index.get_indexer(ratings["movieId"])
    genre_names = films.explode().str.normalize("NFKC").str.casefold().str.strip(" .")
    genre, genres = pd.factorize(genre_names, sort=True)
    genre_counts = films.str.len().to_numpy()

    # An example's past ends where its second begins, so it holds nothing rated then or later.
    count = len(ratings)
    example = np.arange(count)
    new_user = np.diff(user, prepend=-1) != 0
    new_second = new_user | (ratings["timestamp"].diff() != 0).to_numpy()
    past_end = np.maximum.accumulate(example * new_second)
    past_length = past_end - np.maximum.accumulate(example * new_user)
    history = np.minimum(past_length, MAX_HISTORY)
    held_out = past_length >= TRAINING_SHARE * np.bincount(user)[user]

    clicks = (ratings["rating"] >= CLICK_RATING).to_numpy()
    if len(np.unique(clicks[held_out])) < 2:
        raise DataError(
            f"{folder / 'ratings.csv'}: too few ratings: the users' latest, which are held out, "
            f"need some below {CLICK_RATING:g} and some from {CLICK_RATING:g} up"
        )
    first_genre = 2 * count + genre_counts.cumsum() - genre_counts
    starts = [example, count + example, first_genre[film], count + past_end - history]
    lengths = [np.ones(count, int), np.ones(count, int), genre_counts[film], history]
    return Log(
        table_rows=[len(users), len(films), len(genres)],
        ids=torch.from_numpy(np.concatenate([user, film, genre], dtype=np.int32)),
        starts=torch.from_numpy(np.stack(starts)),
        lengths=torch.from_numpy(np.stack(lengths, dtype=np.int32)),
        clicks=torch.tensor(clicks, dtype=torch.float32),
        training=torch.from_numpy(example[~held_out]),
        held_out=torch.from_numpy(example[held_out]),
    )


def _read_films(path: Path) -> pd.Series:
    """Each film's list of genres, by its id."""
    table = _read_csv(path, ["movieId", "genres"])
    ids = _whole_numbers(path, table["movieId"])
    _require(path, ids, ~ids.duplicated(), "is listed twice")
    return table["genres"].astype(str).str.split("|").set_axis(ids).sort_index()


def _read_ratings(path: Path, films: pd.Index) -> pd.DataFrame:
    table = _read_csv(path, ["userId", "movieId", "rating", "timestamp"])
    for name in ("userId", "movieId", "timestamp"):
        table[name] = _whole_numbers(path, table[name])
    rating = table["rating"]
    if not pd.api.types.is_numeric_dtype(rating):  # So small a number's comma is a decimal one.
        rating = pd.to_numeric(rating.astype(str).str.replace(",", "."), errors="coerce")
    _require(path, table["rating"], rating.between(0.5, 5), "is not a number from 0.5 to 5")
    _require(path, table["movieId"], table["movieId"].isin(films), "is not in movies.csv")
    repeated = table.duplicated(["userId", "movieId"])
    _require(path, table["movieId"], ~repeated, "was already rated by this user")
    return table.assign(rating=rating)


def _read_csv(path: Path, columns: list[str], dtype: type[str] | None = None) -> pd.DataFrame:
    """Blank lines are dropped after reading, so that the index still tells a row's line."""
    try:
        with path.open(encoding="utf-8", errors="replace") as lines:
            separator = max(",;\t", key=lines.readline().count)
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(
                path,
                sep=separator,
                dtype=dtype,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                encoding_errors="replace",  # Titles are not used.
            )
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except pd.errors.ParserWarning:
        raise DataError(f"{path}: line 2 has more fields than line 1. {FORMAT}") from None
    except ValueError as error:
        raise DataError(f"{path}: {str(error).strip()}. {FORMAT}") from None
    table = table.dropna(how="all")
    spellings = {name.lower(): name for name in columns}
    table = table.rename(
        columns=lambda found: spellings.get(re.sub(r"[\s_]", "", found.lower()), found)
    )
    for name in columns:
        if f"{name}.1" in table or list(table).count(name) > 1:  # Pandas numbers exact repeats.
            raise DataError(f"{path}: two columns are named '{name}'")
        if name not in table:
            raise DataError(f"{path}: no column '{name}' in {list(table)}. {FORMAT}")
        _require(path, table[name], table[name].notna(), "is empty")
    if table.empty:
        raise DataError(f"{path}: no rows below the header")
    return table[columns]


def _whole_numbers(path: Path, column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    valid = numbers.between(0, 10**15) & (numbers == numbers.round())
    _require(path, column, valid, "is not a whole number from 0 to 10^15")
    if not pd.api.types.is_integer_dtype(column):
        _refuse_exponents(path, str(column.name))
    return numbers.astype("int64")


def _refuse_exponents(path: Path, name: str) -> None:
    """A spreadsheet saves 1047071459 as 1.05E+09. Only the text shows it, and that reads slowly."""
    rows = re.split(rb"[\r\n]", path.read_bytes(), maxsplit=1)[-1]
    if b"e" in rows or b"E" in rows:
        text = _read_csv(path, [name], dtype=str)[name]
        plain = ~text.str.contains("e", case=False, regex=False)
        _require(path, text, plain, "has an exponent, so it may have lost digits")


def _require(path: Path, column: pd.Series, valid: pd.Series, complaint: str) -> None:
    if not valid.all():
        row = valid.idxmin()
        value = "" if pd.isna(column[row]) else f" '{column[row]}'"
        raise DataError(f"{path}, line {row + 2}: {column.name}{value} {complaint}")
