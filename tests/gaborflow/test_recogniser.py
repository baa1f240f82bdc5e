import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator

from gaborflow import InputError, Recogniser, recogniser

from drawn import draw, face

SMALL = ["features.size=32"]
IMAGES, PEOPLE = np.stack([face(1 + n // 4, n % 4) for n in range(16)]), np.arange(16) // 4

# Pictures have no columns, and come in any size.
ABOUT_COLUMNS = {"check_n_features_in", "check_n_features_in_after_fitting", "check_estimators_empty_data_messages"}


class OnTables(Recogniser):
    """scikit-learn checks only estimators that take tables, so this says that it does, and each row is drawn."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


@pytest.fixture
def rows_as_pictures(monkeypatch):
    as_given, patterns = recogniser._pictures, np.random.default_rng(0).normal(size=(64, 8, 8))

    def drawn(X):
        table = np.asarray(X)
        if table.ndim != 2:
            return as_given(X)
        return as_given(100 + 10 * patterns[-1] + np.tensordot(table.astype(float), patterns[: table.shape[1]], 1))

    monkeypatch.setattr(recogniser, "_pictures", drawn)


CHECKS = list(estimator_checks_generator(OnTables(recipe="eigenfaces", detector="none")))


@pytest.mark.parametrize(
    ("estimator", "check"),
    [pytest.param(*each, id=each[1].func.__name__) for each in CHECKS if each[1].func.__name__ not in ABOUT_COLUMNS],
)
def test_scikit_learns_checks_pass(estimator, check, rows_as_pictures):
    # Eigenfaces are quick to fit, but refuse a single image in other words than scikit-learn looks for.
    check(OnTables() if check.func.__name__ == "check_fit2d_1sample" else estimator)


@pytest.mark.parametrize(
    ("labels", "stranger", "kind"),
    [([2, 10, 33, 4], -1, "i"), (["a", "b", "c", "d"], "a stranger", "U"), ([2, 10, 33, 4], "nobody", "O")],
)
def test_labels_keep_their_type_and_a_stranger_gets_the_value_asked_for(labels, stranger, kind):
    fitted = Recogniser(overrides=SMALL, stranger=stranger).fit(IMAGES, np.array(labels)[PEOPLE])
    probes = [face(person, 9) for person in (1, 2, 3, 4, 99)]
    assert fitted.predict(probes).tolist() == [*labels, stranger]
    assert fitted.predict(probes).dtype.kind == kind
    assert fitted.set_params(stranger=None).predict(probes)[-1] in labels


def test_it_is_cross_validated_and_searched_on_arrays_and_on_files(tmp_path):
    assert cross_val_score(Recogniser(overrides=SMALL), IMAGES, PEOPLE, cv=2).min() == 1
    files = [draw(tmp_path / f"{n}.png", 1 + n // 4, n % 4) for n in range(16)]
    grid = {"overrides": [["projection.components=1"], ["projection.components=6"]]}
    search = GridSearchCV(Recogniser("eigenfaces"), grid, cv=2, error_score="raise").fit(files, PEOPLE)
    assert search.best_params_ == {"overrides": ["projection.components=6"]}


def test_a_table_or_a_stranger_who_is_also_a_person_is_refused():
    with pytest.raises(InputError, match="Reshape your data"):
        Recogniser().fit(IMAGES.reshape(16, -1), PEOPLE)
    with pytest.raises(InputError, match="no pictures"):
        Recogniser().fit([], PEOPLE)
    with pytest.raises(InputError, match="also a person's label"):
        Recogniser(stranger=0).fit(IMAGES, PEOPLE)


@pytest.mark.filterwarnings("error")
def test_one_picture_of_each_person_draws_no_warning():
    images = [face(person, 0) for person in range(1, 25)]
    assert len(Recogniser(overrides=SMALL).fit(images, range(24)).classes_) == 24
