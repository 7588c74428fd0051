"""Writes a made-up rating log in MovieLens's format, with tastes planted for a model to find."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

GENRES = np.array(["Action", "Comedy", "Crime", "Drama", "Fantasy", "Horror", "Romance", "Sci-Fi"])


def write_log(folder: Path, users: int = 1500, films: int = 600, seed: int = 0) -> None:
    """A user likes a film if the user's hidden taste points the way of the film's hidden traits."""
    random = np.random.default_rng(seed)
    traits = random.normal(size=(films, len(GENRES)))
    quality = random.normal(scale=0.3, size=films)
    genres = ["|".join(GENRES[row >= min(1.0, row.max())]) for row in traits]

    ratings = []
    for user in range(1, users + 1):
        taste = random.normal(size=len(GENRES))
        liking = traits @ taste / np.sqrt(len(GENRES)) + quality
        # People tend to watch what they like, so their history tells their taste.
        count = random.integers(films // 20, films // 4)
        watched = random.permutation(np.argsort(0.5 * liking + random.gumbel(size=films))[-count:])
        stars = 3.25 + liking[watched] + random.normal(scale=0.4, size=count)
        columns = {
            "userId": user,
            "movieId": watched + 1,
            "rating": np.clip(np.round(2 * stars) / 2, 0.5, 5),
            "timestamp": 10**9 + random.integers(10**8, size=count),
        }
        ratings.append(pd.DataFrame(columns))

    ids = range(1, films + 1)
    catalogue = {"movieId": ids, "title": [f"Film {film}" for film in ids], "genres": genres}
    folder.mkdir(parents=True, exist_ok=True)
    # Mode "x" never overwrites real data.
    pd.DataFrame(catalogue).to_csv(folder / "movies.csv", index=False, mode="x")
    pd.concat(ratings).to_csv(folder / "ratings.csv", index=False, mode="x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where ratings.csv and movies.csv go")
    try:
        write_log(parser.parse_args().folder)
    except OSError as error:
        raise SystemExit(f"error: {error.filename}: {error.strerror}") from None
