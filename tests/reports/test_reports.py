import base64
import csv
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj

STATES = ["<script>alert(1)</script>", "$\\frac{$ 虎\x07"]
ACTIONS = ["_listen", '=1+1"', "</p><img src=x>&amp;"]


@pytest.fixture(scope="module")
def tiger():
    return bj.load_model("tiger").with_names(states=STATES, actions=ACTIONS)


@pytest.fixture(scope="module")
def run(tiger):
    return bj.simulate(tiger, 0, episodes=600, steps=3)


@pytest.fixture(scope="module")
def solution(tiger):
    return bj.solve(tiger, exact=True)


@pytest.fixture(scope="module")
def evaluation(run):
    return bj.evaluate(run, [0, 1, 0], resamples=50)


@pytest.fixture(scope="module")
def fitted(run):
    return bj.fit(run.histories, STATES, restarts=12, steps=30)


@pytest.fixture(scope="module")
def learned():
    x, noise = (random := np.random.default_rng(0)).normal(size=(2, 100))
    given = random.integers(2, size=100)
    data = pa.table({"x": x, "a": np.array(ACTIONS)[given + 1], "y": given * x + noise})
    return bj.learn_regime(data, [bj.Stage("a", baseline="x", contrast="x")], "y", resamples=0)


def lines(figure):
    return [line.get_xydata() for line in figure.axes[0].lines]


def test_beliefs_are_those_of_bayes_rule(tiger):
    logs = bj.Histories.from_arrays([[1, 1, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 1]])
    left = lines(logs.plot("beliefs", tiger, episode=1))[0][:, 1]
    assert_allclose(left, [0.5, 0.85, 0.85**2 / (0.85**2 + 0.15**2), 0.85])


def test_the_value_function_and_the_graph_are_the_known_ones(tiger, solution):
    listen, left, right = (one[:, 1] for one in lines(solution.plot("values", tiger)))
    assert_allclose(listen[200], 19.37136837, rtol=1e-7)
    assert_allclose([right[0], left[-1]], 10 + 0.95 * 19.37136837, rtol=1e-7)
    texts = [one.get_text() for one in solution.plot("graph", tiger).axes[0].texts]
    assert (texts.count("_listen"), texts.count("anything")) == (3, 2)


def test_kernels_and_restarts(tiger, fitted):
    assert_allclose(tiger.plot().axes[3].images[0].get_array(), [[0.85, 0.15], [0.15, 0.85]])
    finalists, dropped = lines(fitted.plot("restarts"))
    assert len(finalists) + len(dropped) == 12
    assert (finalists[:, 1] <= 0.01).sum() == fitted.reached_best


def test_weights_and_estimates(run, evaluation):
    followers = (run.histories.actions == 1).all(axis=1).mean()
    share, held = lines(evaluation.plot("weights"))[0].T
    assert_allclose(held, np.minimum(share / followers, 1), rtol=1e-6)
    interval, value = lines(evaluation.plot())[:2]
    first = evaluation.estimates["is"]
    assert_allclose([*interval[:, 0], value[0, 0]], [*first.interval, first.value])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images[dict(attributes)["alt"]] = ElementTree.fromstring(base64.b64decode(source))

    def handle_data(self, data):
        self.text += data


def test_a_page_has_every_plot_with_its_assumptions_and_labels_stay_text(
    tiger, run, solution, fitted, evaluation, learned, tmp_path
):
    results = (run, bj.plan(tiger, tiger.start, 2), solution, fitted, {"<b>": evaluation}, learned)
    bj.save_report(tmp_path / "page.html", *results, model=tiger, title="</title><i>")
    page = Page(text := (tmp_path / "page.html").read_text("utf-8"))
    assert not page.tags & {"script", "b", "i", "a", "link"}
    assert not re.search("https?:", text)
    assert all(label in page.text for label in (*ACTIONS, STATES[0], "</title><i>"))
    words = {title: " ".join(image.itertext()) for title, image in page.images.items()}
    assert len(words) == 14
    assert all(re.search("Assumed|is taken to", one) for one in words.values())
    assert all(
        x in words["Beliefs over time, in episode 0"] for x in (STATES[0], r"$\frac{$ 虎\x07")
    )
    assert all(label in words["The value function"] for label in ACTIONS)


def test_a_plot_that_cannot_be_drawn_says_why(tiger, solution):
    for call, message in (
        (lambda: solution.plot("graph"), "needs the model"),
        (lambda: solution.plot("trace"), "bounds, values, graph"),
        (lambda: solution.plot("values", tiger, betwen=1), "between, step"),
        (lambda: solution.plot("values", bj.load_model("three-signals")), "2 states"),
    ):
        with pytest.raises(bj.InputError, match=message):
            call()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames(library, tiger, run, solution, fitted, evaluation, learned):
    def column(result, name):
        return np.asarray(result.to_frame(tiger, library=library)[name])

    filtered = bj.filter_histories(tiger, run.histories)
    assert_allclose(column(filtered, f"belief_{STATES[0]}"), filtered.belief[:, 0])
    assert list(column(bj.plan(tiger, [[0.5, 0.5], [0, 1]], 1), "action")) == ACTIONS[:2]
    assert column(solution, "lower")[-1] == solution.lower
    assert_allclose(column(fitted, "estimate")[:2], fitted.parameters["start"])
    assert column(evaluation, "value")[0] == evaluation.estimates["is"].value
    assert column(learned, "value")[0] == learned.value
    again = bj.read_log(run.to_frame(tiger, library=library), tiger).histories
    assert_allclose(again.next_observations, run.histories.next_observations)


def test_a_notebook_shows_a_short_table(tiger, run, solution, fitted, evaluation, learned):
    filtered = bj.filter_histories(tiger, run.histories)
    for result in (tiger, run, filtered, solution, fitted, evaluation, learned):
        html = result._repr_html_()
        assert 100 < len(html) < 10_000
        assert not Page(html).tags & {"script", "img"}
    assert "600" in filtered._repr_html_()
    assert jax.tree.map(np.shape, run)._repr_html_() is None


def test_a_spreadsheet_runs_no_label_or_swept_value(program, tiger):
    bj.save_model("=own.npz", tiger)
    with open("a.toml", "w") as file:
        file.write('task = "plan"\nhorizon = 1\nout = "plan.csv"\nsweep.model = ["=own.npz"]')
    program("run a.toml")
    for name in ("results.csv", "plan/1/plan.csv"):
        with open(f"runs/a/{name}", encoding="utf-8") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


def test_labels_in_another_order_are_refused(tiger, solution):
    other = tiger.with_names(actions=ACTIONS[::-1])
    for call in (
        lambda: bj.simulate(other, 0, 2, 2, solution.policy),
        lambda: bj.simulate(other, 0, 2, 2, solution.graph),
        lambda: solution.plot("graph", other),
        lambda: bj.observe_belief(bj.gym_env(tiger), other),
    ):
        with pytest.raises(bj.InputError, match="actions are in another order"):
            call()


def test_a_log_s_frame_has_its_own_labels():
    columns = {"episode": ["a", "b", "b"], "step": [0, 0, 1], "action": ["y", "x", "y"]}
    columns |= {"next_observation": ["p", "q", "q"], "propensity": [0.1, 0.2, 0.3]}
    assert bj.read_log(pa.table(columns)).to_frame(library="pyarrow").to_pydict() == columns
