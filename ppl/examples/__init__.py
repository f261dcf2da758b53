"""Programs that use public names only. Each has `model(...)`, and a `demo()` that fits it and prints what it found."""

MAIN = ("lda", "gmm", "mf")
GALLERY = (
    *("regression", "selection", "robust", "softmax"),
    *("slopes", "pooling", "clinics"),
    *("lifetimes", "party", "items"),
    *("hmm", "kalman", "changepoint"),
    *("pca", "nmf", "raters", "communities"),
)
