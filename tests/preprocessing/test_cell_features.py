"""The assay is told from the data, and features are matched however laboratories spell them."""

import anndata
import numpy as np
import pytest
from scipy import sparse
from simulated_cells import NAMES, changed, kinds, measured, renamed
from sklearn.preprocessing import normalize, scale

from sft_dask import DataWarning, InputError
from sft_dask.io.inputs import open_rows
from sft_dask.numerics.row_blocks import dense
from sft_dask.preprocessing.assays import choose_steps
from sft_dask.preprocessing.names import places_by_name
from sft_dask.preprocessing.preparation import Preparation

RNA, ATAC, ADT = (measured(assay, kinds(60)) for assay in ("rna", "atac", "adt"))
IDS = [f"ENSG{number:011}" for number in range(RNA.n_vars)]


def chosen(*inputs, spec="auto", is_source=True):
    return choose_steps(spec, [open_rows(data, f"input {at}") for at, data in enumerate(inputs)], is_source)


def after(count, *inputs):
    """Return each input after the first steps, which need no fit."""
    steps, rows = chosen(*inputs)
    return [dense(Preparation(steps[:count]).apply(each).read(0, each.n_rows)) for each in rows]


def together(**parts):
    return anndata.concat(parts, axis=1, label="feature_types")


def logged(counts):
    return np.log1p(1e4 * normalize(counts, "l1"))


@pytest.mark.parametrize(
    ("cells", "described"),
    [
        (RNA, "rna (450 genes), lognorm, hvg:2000, scale, pca:30, mnn, normalize"),
        (RNA[:, :100], "rna (100 genes)"),
        (changed(RNA, logged), "rna (450 genes, already logged)"),
        (ATAC, "atac (600 peaks), binarize, sqrt_tfidf, lsi:30, mnn, normalize"),
        (changed(ATAC, normalize), "atac (600 peaks)"),
        (anndata.AnnData(sparse.hstack([ATAC.X.sign()] * 10, "csr")), "atac (6,000 peaks)"),
        (ADT, "adt (12 antibodies), clr, mnn"),
        (renamed(ADT, "abcdefghijkl"), "adt (12 antibodies)"),
        (changed(ADT, scale), "adt (12 antibodies, already logged)"),
        (together(Peaks=renamed(ATAC, map("x{}".format, range(600)))), "atac (600 peaks)"),
        (sparse.hstack([RNA.X] * 30), "tfidf, svd:200"),
    ],
)
def test_auto_tells_the_assay(cells, described):
    assert Preparation(chosen(cells)[0]).describe().startswith(described)


@pytest.mark.parametrize("data", [RNA.X, RNA.to_df(), changed(RNA, scale), changed(RNA, lambda x: x + 0.5)])
def test_auto_leaves_other_data_alone(data):
    steps, (rows,) = chosen(data)
    assert steps is None and not rows.steps


def test_the_user_overrules_the_choice():
    assert chosen(RNA, spec=None)[0] is None
    assert chosen(RNA.X, spec="adt")[0][1].name == "clr"
    assert [step.name for step in chosen(changed(RNA, scale), spec="rna")[0][1:]] == [
        "pca",
        "mnn",
        "normalize",
    ]


def test_a_file_of_several_feature_types_gives_each_domain_its_own():
    both = together(**{"Gene Expression": RNA, "Antibody Capture": ADT})
    assert chosen(both, both)[0][0].assay == "rna"
    assert chosen(both, both, is_source=False)[0][0].assay == "adt"
    for part in (RNA, ADT):
        for found in (*after(1, part, both), after(1, both, part)[0] if part is RNA else dense(ADT.X)):
            np.testing.assert_array_equal(found, dense(part.X))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("cells", "normalised"),
    [
        (RNA, logged),
        (RNA, lambda x: 1e6 * normalize(x, "l1")),
        (ADT, lambda x: scale(np.log1p(x), axis=1, with_std=False)),
    ],
)
def test_normalised_data_is_not_normalised_twice(cells, normalised, order):
    for found in after(2, *(cells, changed(cells, normalised))[::order]):
        np.testing.assert_allclose(found, after(2, cells)[0], atol=1e-4)


def test_scaled_genes_beside_counts_are_refused():
    with pytest.raises(InputError, match="input 0 has negative values"):
        chosen(changed(RNA, scale), RNA)
    with pytest.raises(InputError, match=r"input 1 has negative values.*layers/counts"):
        chosen(RNA, changed(RNA, scale))


def test_genes_in_common_are_used_and_counted():
    with pytest.warns(
        DataWarning, match="the 300 genes in common are used: input 0 has 400, input 1 has 350"
    ):
        found = after(1, RNA[:, :400], renamed(RNA, map(str.title, NAMES["rna"]))[:, :99:-1])
    for rows in found:
        np.testing.assert_array_equal(rows, dense(RNA.X)[:, 100:400])


@pytest.mark.parametrize("order", [1, -1])
def test_symbols_are_joined_to_ensembl_ids(order):
    both = RNA.copy()
    both.var["gene_ids"] = IDS
    np.testing.assert_array_equal(
        *after(1, *(both, renamed(RNA, [f"{id}.7" for id in IDS])[:, ::-1])[::order])
    )


def test_antibodies_are_matched_through_their_vendors_spellings():
    ours = [
        "CD3",
        "CD4",
        "CD8a",
        "CD45RA",
        "CD45",
        "CD279",
        "HLA.DR",
        "CD56",
        "CD19",
        "TIGIT",
        "CD14",
        "CD1c",
    ]
    theirs = ["CD3_TotalSeqB", "CD4-GAGGTTAGTGATGGA", "CD8", "adt_CD45RA", "Hu.CD45_HI30", "PD-1_TotalSeqC"]
    theirs += ["HLA-DR", "CD56(NCAM)", "CD19:SJ25C1|CD19|AHS0030|pAbO", "TIGIT-1", "anti-human CD14", "CD11c"]
    assert places_by_name([ours], [theirs], "adt").tolist() == [*range(11), -1]


@pytest.mark.parametrize("spelling", ["chr{}:{}-{}", "chr{}-{}-{}", "{}_{}_{}", "chr{}:{:,}-{:,}"])
def test_peaks_are_merged_by_overlap(spelling):
    def peaks(counts, *places):
        return renamed(
            anndata.AnnData(np.array([counts], "f4")), [spelling.format(*place) for place in places]
        )

    common = [(3, start, start + 10) for start in (1000, 2000)]
    ours = peaks([1, 2, 4, 8, 3, 3], (1, 100, 200), (1, 300, 400), (1, 900, 950), (2, 100, 200), *common)
    theirs = peaks([1, 2, 4, 8, 3, 3], (2, 190, 300), (1, 150, 350), (2, 50, 120), (1, 950, 999), *common)
    ours.var_names = ["chr1:100-200", *ours.var_names[1:]]
    with pytest.warns(DataWarning, match="the 4 peaks in common"):
        assert np.vstack(after(1, ours, theirs)).tolist() == [[3, 8, 3, 3], [2, 5, 3, 3]]


def test_another_assay_is_refused_with_examples_from_both_sides():
    with pytest.raises(InputError, match=r"too few of the genes .* 0 match. It lacks 'GENE0'.* has 'ENSG0+'"):
        chosen(RNA, renamed(RNA, IDS))
    with pytest.raises(InputError, match="lacks 'GENE0'"):
        chosen(RNA.to_df(), RNA.to_df().iloc[:, 1:])


def test_new_cells_may_lack_some_genes_but_no_antibody():
    def matched(cells, new):
        steps = Preparation(chosen(cells)[0])
        return steps.matched(open_rows(new, "X"), tuple(cells.var_names), cells.n_vars, "the model")

    with pytest.warns(DataWarning, match="X lacks 50 of the 450 genes"):
        found = dense(matched(RNA, RNA[:, 50:]).read(0, 60))
    np.testing.assert_array_equal(found, dense(RNA.X) * (np.arange(450) >= 50))
    for cells, kept in ((RNA, 200), (ADT, 11)):
        with pytest.raises(InputError, match="too few"):
            matched(cells, cells[:, :kept])
