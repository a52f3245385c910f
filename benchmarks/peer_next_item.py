"""The papers' protocols for top-K lists, and two baselines."""

import numpy as np
import polars as pl

KEYS = ["user_id", "item_id"]


def leave_last_out(log: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`log` has `pos`, the order within a user. The training part gets it as a time."""
    last = pl.col("pos") == pl.col("pos").max().over("user_id")
    train = log.filter(~last).select(
        *KEYS, timestamp=pl.datetime(2020, 1, 1) + pl.duration(minutes=pl.col("pos").cast(pl.Int64) * 10)
    )
    return train, log.filter(last).select(KEYS)


def grade(top: pl.DataFrame, test: pl.DataFrame, k: int) -> tuple[float, float]:
    """Recall and NDCG at k, over the whole catalogue. With one test item a user, recall is the hit rate."""
    top = top.select(pl.col(KEYS).cast(pl.String), "rank").filter(pl.col("rank") <= k)
    found = test.select(pl.col(KEYS).cast(pl.String)).unique().join(top, on=KEYS, how="left")
    each = found.group_by("user_id").agg(
        n=pl.len(), hits=pl.col("rank").count(), gain=(1 / (pl.col("rank") + 1).log(2)).sum()
    )
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(each["n"].to_numpy(), k) - 1]
    return (each["hits"] / each["n"]).mean(), float((each["gain"].to_numpy() / ideal).mean())


def buy_again(train: pl.DataFrame, half_life: float) -> pl.DataFrame:
    """Each user's own items by their decayed number of days bought, then what is popular."""
    day = pl.col("timestamp").cast(pl.Date).cast(pl.Int32)
    own = (
        train.select(*KEYS, day=day)
        .unique()
        .group_by(KEYS)
        .agg(score=(0.5 ** ((train.select(day.max()).item() - pl.col("day")) / half_life)).sum())
    )
    popular = own.group_by("item_id").agg(extra=pl.col("score").sum() * 1e-9)
    filler = (
        own.select("user_id").unique().join(popular.top_k(50, by="extra").select("item_id", score=0.0), how="cross")
    )
    both = pl.concat([own, filler]).group_by(KEYS).agg(pl.col("score").max()).join(popular, on="item_id")
    return both.with_columns(rank=(pl.col("score") + pl.col("extra")).rank("ordinal", descending=True).over("user_id"))


def gru(sequences: list[np.ndarray], width: int = 96, length: int = 32, epochs: int = 12) -> tuple[float, float]:
    """Hit rate and NDCG at 10 of a PyTorch GRU on each user's last item. Items are numbered from 1."""
    import torch
    from torch import nn
    from torch.nn.functional import dropout

    def padded(pieces, size):
        return torch.tensor(np.array([np.pad(piece, (0, size - len(piece))) for piece in pieces]))

    torch.manual_seed(0)
    items = max(s.max() for s in sequences) + 1
    pieces = padded(
        [s[max(0, end - length - 1) : end] for s in sequences for end in range(len(s) - 1, 1, -length)], length + 1
    )
    vectors, bias = nn.Embedding(items, width), nn.Embedding.from_pretrained(torch.zeros(items, 1), freeze=False)
    nn.init.normal_(vectors.weight, std=0.05)
    before, cell, after, out = (
        nn.LayerNorm(width),
        nn.GRU(width, width, batch_first=True),
        nn.LayerNorm(width),
        nn.Linear(width, width),
    )
    optimiser = torch.optim.Adam(nn.ModuleList([vectors, bias, before, cell, after, out]).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 8e-3, total_steps=epochs * -(-len(pieces) // 64), pct_start=0.1
    )
    chance = torch.bincount(pieces.flatten(), minlength=items).sqrt().index_fill(0, torch.tensor(0), 0)
    log_chance = (chance / chance.sum()).clamp(min=1e-9).log()

    def states(x, training):
        return out(dropout(after(cell(dropout(before(vectors(x)), 0.15, training))[0]), 0.1, training))

    for _ in range(epochs):
        for batch in torch.randperm(len(pieces)).split(64):
            x, others = pieces[batch], torch.multinomial(chance, 384, replacement=True)
            h, y = states(x[:, :-1], True)[x[:, 1:] > 0], x[:, 1:][x[:, 1:] > 0]
            right = (h * vectors(y)).sum(1) + bias(y)[:, 0] - log_chance[y]
            wrong = h @ vectors(others).T + bias(others)[:, 0] - log_chance[others]
            optimiser.zero_grad()
            (torch.logaddexp(right, wrong.logsumexp(1)) - right).mean().backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        pasts, users = padded([s[:-1][-48:] for s in sequences], 48), torch.arange(len(sequences))
        scores = states(pasts, False)[users, (pasts > 0).sum(1) - 1] @ vectors.weight.T + bias.weight.T
        for user, s in enumerate(sequences):
            scores[user, s[:-1]] = -1e9
        place = (scores > scores[users, [s[-1] for s in sequences]][:, None]).sum(1)
    return (place < 10).float().mean().item(), ((place < 10) / torch.log2(place + 2.0)).mean().item()
