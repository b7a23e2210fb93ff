"""The probes from their definitions, with a plain SVD for every basis and every span. Only the
random draws are shared with starmoe."""

import functools
import itertools
from collections import defaultdict

import numpy as np
from scipy import stats

from oracle.draws import bits


def order(count, name, seed):
    return np.argsort(bits(name, seed, np.arange(count)), kind="stable")


def measured_sources(count, seed=0):
    return np.sort(order(count, "probes/split", seed)[: round(count / 5)])


def top_directions(rows, rank, size=0.0):
    """None if the rows span fewer, beside their own size or the given one."""
    _, values, directions = np.linalg.svd(rows, full_matrices=False)
    return directions[:rank].T if values[rank - 1] > 1e-5 * max(size, values[0]) else None


def distance(u, v):
    return np.linalg.norm(u @ u.T - v @ v.T) / np.sqrt(2 * u.shape[1])


def affine_distance(a, b, variance):
    step = a[0] - b[0]
    offset = np.mean([np.sum((step - u @ u.T @ step) ** 2) for u in (a[1], b[1])])
    return np.sqrt(distance(a[1], b[1]) ** 2 + offset / variance)


class Layer:
    """`tensors` are a capture's, and `c` has the settings that probes.json states."""

    def __init__(self, tensors, layer, c):
        self.layer, self.c, self.rank = layer, c, c["basis_rank"]
        self.z, self.scores, experts, weights = (
            tensors[f"layers.{layer}.{name}"].astype(np.float64)
            for name in ("inputs", "scores", "experts", "weights")
        )
        self.routes, self.gates = [], np.zeros_like(self.scores)
        for t, (chosen, gates) in enumerate(zip(experts.astype(int), weights, strict=True)):
            chosen, gates = chosen[chosen >= 0], gates[chosen >= 0]
            self.routes.append(sorted(chosen.tolist(), key=lambda e: (-self.scores[t, e], e)))
            self.gates[t, chosen] = gates / gates.sum()
        self.sources = tensors["sources"]
        self.held_out = measured_sources(self.sources.max() + 1, c["seed"])
        self.fit = ~np.isin(self.sources, self.held_out)
        counts = (self.gates[self.fit] > 0).sum(0)
        self.load = counts / counts.sum()
        self.eligible = np.flatnonzero(counts >= c["support"]).tolist()

    def order(self, count, purpose):
        return order(count, f"probes/{self.layer}/{purpose}", self.c["seed"])

    def clouds(self, shuffled=False, expert=lambda _, z: z):
        z, gates = self.z[self.fit], self.gates[self.fit]
        if shuffled:
            gates = gates[self.order(len(z), "shuffle")]
        for e in self.eligible:
            own = gates[:, e] > 0
            yield e, expert(e, z[own]), gates[own, e] / gates[own, e].sum()

    def separation(self, **which):
        """ESSI, affine ESSI and the overlaps."""
        flats, local, variances = {}, defaultdict(list), {}
        for e, z, w in self.clouds(**which):
            mean = w @ z
            flats[e] = mean, top_directions(np.sqrt(w)[:, None] * (z - mean), self.rank)
            variances[e] = w @ ((z - mean) ** 2).sum(1)
            for anchor in self.order(len(z), f"anchors/{e}")[: self.c["anchors"]]:
                near = z[np.argsort(((z - z[anchor]) ** 2).sum(1))[: self.c["neighbours"]]]
                basis = top_directions(near - near.mean(0), self.rank, np.linalg.norm(near))
                if basis is not None:
                    local[e].append((near.mean(0), basis))
        share = {e: self.load[e] / self.load[list(local)].sum() for e in local}
        centre = sum(share[e] * flats[e][0] for e in share)
        total = sum(share[e] * (variances[e] + np.sum((flats[e][0] - centre) ** 2)) for e in share)

        def index(gap):
            between = np.mean(
                [gap(flats[a], flats[b]) for a, b in itertools.combinations(share, 2)]
            )
            within = sum(share[e] * np.mean([gap(flats[e], n) for n in local[e]]) for e in share)
            return between / (within + 1e-12)

        stacked = np.hstack([np.sqrt(share[e]) * flats[e][1] for e in share])
        core = np.cumsum(np.linalg.svd(stacked, compute_uv=False) ** 2) / self.rank
        return {
            "essi": index(lambda a, b: distance(a[1], b[1])),
            "affine_essi": index(lambda a, b: affine_distance(a, b, total)),
            "core": [core[min(m, len(core)) - 1] for m in self.rank * np.array([1, 2, 4, 8]) // 2],
        }

    def control(self, purpose, replaced, avoided, reserved, draw):
        pool = [e for e in self.eligible if e not in avoided]
        if len(pool) < len(replaced):
            pool = [e for e in self.eligible if e not in reserved]
            if len(pool) <= len(replaced):
                return None
        logs = np.log(np.maximum(self.load, 1e-300))
        for attempt in itertools.count():
            places = ((draw * 64 + attempt) << 16) + np.arange(len(replaced))
            drawn = []
            name = f"probes/{self.layer}/{purpose}"
            for e, word in zip(replaced, bits(name, self.c["seed"], places), strict=True):
                left = [other for other in pool if other not in drawn]
                near = sorted(left, key=lambda other: abs(logs[other] - logs[e]))[:5]
                drawn.append(near[int(word) % len(near)])
            if set(drawn) != set(replaced):
                return drawn

    def controls(self, token, *sets):
        count = self.c["controls"]
        drawn = [self.control("controls", *sets, token * count + m) for m in range(count)]
        return [] if None in drawn else drawn

    def readings(self):
        """Maps each (list, position, name) to rows of (source, value, weight)."""
        bases = {e: top_directions(np.sqrt(w)[:, None] * z, self.rank) for e, z, w in self.clouds()}

        @functools.cache
        def span(experts):
            u, values, _ = np.linalg.svd(
                np.hstack([bases[e] for e in experts]), full_matrices=False
            )
            return u[:, values > 1e-5]

        @functools.cache
        def residual(t, experts):
            z = self.z[t] / np.linalg.norm(self.z[t])
            u = span(experts) if experts else np.zeros((len(z), 0))
            return np.sum((z - u @ (u.T @ z)) ** 2)

        rows = defaultdict(list)
        tokens = [int(t) for t in self.order(len(self.z), "measured") if not self.fit[t]]
        for t in tokens[: self.c["measured_tokens"]]:
            if self.routes[t] and set(self.routes[t]) <= set(self.eligible):
                for key, value, weight in self._read(t, residual):
                    rows[key].append((self.sources[t], value, weight))
        return rows

    def _read(self, t, residual):
        def rho(experts):
            return residual(t, frozenset(experts))

        def gain(c, prefix):
            return rho(prefix) - rho([*prefix, c])

        def q(c, prefix):
            return gain(c, prefix) / rho(prefix)

        route = self.routes[t]
        if others := self.controls(t, route, route, []):
            yield ("", 0, "coherence"), np.mean([rho(w) for w in others]), rho(route)
            for j, s in enumerate(route):
                alternative = np.mean([q(w[j], w[:j]) for w in others])
                yield ("naive", j + 1, "contrast"), q(s, route[:j]) - alternative, 1

        r = max((e for e in self.eligible if e not in route), key=lambda e: self.scores[t, e])
        for j, s in list(enumerate(route))[1:]:
            prefix = route[:j]
            if not (others := self.controls(t, prefix, [*route, r], [s, r])):
                continue
            gaps = [abs(rho(w) - rho(prefix)) for w in others]
            close = [w for w, gap in zip(others, gaps, strict=True) if gap <= 0.05 * rho(prefix)]
            for name, f, ws in (
                ("factorial", q, others),
                ("factorial_raw_gain", gain, others),
                ("factorial_nearest", q, [others[np.argmin(gaps)]]),
                ("factorial_caliper", q, close),
            ):
                for w in ws:
                    for key, value in {
                        "a_actual": f(s, prefix) - f(r, prefix),
                        "a_alt": f(s, w) - f(r, w),
                        "t_s": f(s, prefix) - f(s, w),
                        "t_r": f(r, prefix) - f(r, w),
                        "d": f(s, prefix) - f(r, prefix) - f(s, w) + f(r, w),
                    }.items():
                        yield (name, j + 1, key), value / len(ws), 1 / len(ws)
            rivals = [q(e, prefix) for e in self.eligible if e not in route[: j + 1]]
            below = np.mean(np.array(rivals) < q(s, prefix))
            yield ("factorial", j + 1, "novelty_percentile"), below, 1


def bootstrap(rows, held_out, c):
    """The estimate, its draws, and the sources that it has."""
    sources, values, weights = np.array(rows).T
    sums = np.array([[values[sources == s].sum(), weights[sources == s].sum()] for s in held_out])
    count = len(held_out)
    picks = bits("probes/bootstrap", c["seed"], np.arange(c["draws"] * count)) % count
    drawn = sums[picks.astype(int).reshape(-1, count)].sum(1)
    with np.errstate(invalid="ignore"):
        return values.sum() / weights.sum(), drawn[:, 0] / drawn[:, 1], len(set(sources))


def interval(draws):
    return np.nanpercentile(draws, [2.5, 97.5])


def p_value(distance_from_null, draws, sources):
    error = np.nanstd(draws, ddof=1) * np.sqrt(sources / (sources - 1))
    return 2 * stats.t.sf(abs(distance_from_null) / error, sources - 1)


def holm(p_values):
    """A test's adjusted value is the largest of any that comes no later."""
    scaled = [p * sum(other >= p for other in p_values) for p in p_values]
    return [
        min(1, max(s for s, other in zip(scaled, p_values, strict=True) if other <= p))
        for p in p_values
    ]
