"""What skl2onnx writes, against ONNX Runtime and scikit-learn itself."""

import numpy as np
import pytest
from beside_runtime import Both
from skl2onnx import to_onnx
from sklearn import compose, impute, linear_model, neural_network, preprocessing, svm
from sklearn.pipeline import make_pipeline

import gradplan

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1, 3, (60, 4)).astype(np.float32)
CLASSES = np.array([7, -2, 40])[(X @ RANDOM.normal(size=(4, 3))).argmax(1)]
MLP = {"hidden_layer_sizes": (8, 5), "max_iter": 20, "random_state": 0}


def converted(estimator, x):
    return to_onnx(estimator, x[:1]).SerializeToString()


@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(with_centering=False),
        preprocessing.Normalizer("max"),
        preprocessing.Normalizer("l2"),
        preprocessing.Binarizer(threshold=1.0),
        preprocessing.PolynomialFeatures(),
        preprocessing.PowerTransformer(),
        preprocessing.OneHotEncoder(sparse_output=False),
        preprocessing.OrdinalEncoder(),
        impute.SimpleImputer(),
        compose.make_column_transformer(
            (preprocessing.MaxAbsScaler(), [2, 0]), ("passthrough", [1])
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_preprocessing(transformer):
    x = X.astype(np.int64) if type(transformer).__name__.endswith("Encoder") else X
    if isinstance(transformer, impute.SimpleImputer):
        x = np.where(x > 3, np.nan, x)
    (y,) = gradplan.InferenceSession(converted(transformer.fit(x), x)).run(None, {"X": x})
    np.testing.assert_allclose(y, transformer.transform(x), 1e-4, 1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("regressor", [linear_model.Ridge(), neural_network.MLPRegressor(**MLP)])
def test_regressors(regressor, targets):
    both = Both(converted(regressor.fit(X, np.sin(X[:, :targets]).squeeze()), X))
    for rows in 1, 60:
        both.check({"X": X[:rows]})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("labels", [CLASSES, np.maximum(CLASSES, 7)], ids=["three", "two"])
@pytest.mark.parametrize(
    "classifier",
    [
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        linear_model.SGDClassifier("log_loss", alpha=1.0, random_state=0),
        svm.LinearSVC(random_state=0),
        neural_network.MLPClassifier(**MLP),
    ],
    ids=lambda each: type(each).__name__,
)
def test_classifiers(classifier, labels):
    model = classifier.fit(X, labels)
    both = Both(converted(model, X))
    (chosen, ours), (_, theirs) = (s.run(None, {"X": X}) for s in (both.ours, both.theirs))
    assert chosen.tolist() == model.predict(X).tolist()
    assert [y.type for y in both.ours.get_outputs()] == [y.type for y in both.theirs.get_outputs()]
    assert list(ours) == [pytest.approx(row, abs=1e-5) for row in theirs]
