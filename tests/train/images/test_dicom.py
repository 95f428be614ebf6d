import io
import re

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

import pcp_train
from pcp_priors import Layout
from pcp_priors.manifest import Manifest
from pcp_train.data.loading import hash_images, load_data
from pcp_train.data.patients import link_dicom_patients
from pcp_train.images import dicom
from pcp_train.images.loading import compute_image_digests
from pcp_train.images.preprocessing import Preprocessing, estimate_intensity_range

COLOR = np.random.default_rng(0).integers(0, 256, (40, 40, 3), dtype=np.uint8)
GRAY = COLOR[..., 0].copy()
GRAY_16 = GRAY.astype(np.uint16)
GRAY_12 = (GRAY * (4095 / 255)).round().astype(np.uint16)
SIGNED = GRAY.astype(np.int16) * 4 - 500
WINDOW = {"WindowCenter": 128, "WindowWidth": 256}  # from 0 to 255


def make_item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def make_dataset(samples, bits=None, **fields):
    dataset = make_item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(
        samples, "RGB" if samples.ndim == 3 else "MONOCHROME2", bits or 8 * samples.itemsize
    )
    dataset.update(fields)
    return dataset


def encode_dataset(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def set_compressed_pixels(dataset, syntax, stream):
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([bytes(stream)])
    dataset["PixelData"].VR = "OB"
    return dataset


def make_lut_sequence(first, bits, entries):
    table = make_item(LUTDescriptor=[len(entries), first, bits])
    table.add_new("LUTData", "OW", entries.tobytes())
    return [table]


@pytest.fixture
def render_dataset(write_file, render_file, find_error):
    """Return a function that gives a data set's pixels, or its error message."""

    def render_content(dataset):
        path = write_file("IM0001", dataset if isinstance(dataset, bytes) else encode_dataset(dataset))
        return find_error(path) or render_file(path)

    return render_content


GRAY_FORMATS = {
    "8 bits": make_dataset(GRAY),
    "12 bits": make_dataset(GRAY_12, 12),
    "10 bits": make_dataset((GRAY * (1023 / 255)).round().astype(np.uint16), 10),
    "12 bits called 16": make_dataset(GRAY_12),
    "MONOCHROME1": make_dataset(4095 - GRAY_12, 12, PhotometricInterpretation="MONOCHROME1"),
    "MONOCHROME1, said twice": make_dataset(
        1255 - GRAY_16,
        12,
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape="INVERSE",
        WindowCenter=1128,
        WindowWidth=256,
    ),
    "rescale": make_dataset(GRAY_12, 12, RescaleSlope=2, RescaleIntercept=-1024),
    "signed, rescale and window": make_dataset(SIGNED, RescaleSlope=0.25, RescaleIntercept=125, **WINDOW),
    "a falling rescale": make_dataset(255 - GRAY_16, RescaleSlope=-1, RescaleIntercept=255, **WINDOW),
    "the first of two windows": make_dataset(GRAY_16 + 900, 12, WindowCenter=[1028, 9], WindowWidth=[256, 9]),
    "a window narrower than 1": make_dataset(
        GRAY_16, RescaleSlope=0.001, RescaleIntercept=0, WindowCenter=0.1275, WindowWidth=0.255
    ),
    "12 signed bits": make_dataset(GRAY_12.astype(np.int16) - 2048, 12),
    "a window of no width": make_dataset(GRAY_12, 12, WindowCenter=0, WindowWidth=0),
    "blank fields": make_dataset(GRAY_12, 12, RescaleSlope=None, RescaleIntercept=None, WindowCenter=None),
    "a sigmoid window": make_dataset(
        (2000 - 250 * np.log(255 / GRAY.clip(0.2, 254.8) - 1)).round().astype(np.uint16),
        WindowCenter=2000,
        WindowWidth=1000,
        VOILUTFunction="SIGMOID",
    ),
    "a lookup table": make_dataset(
        GRAY_16 * 2 + 700,
        12,
        VOILUTSequence=make_lut_sequence(700, 8, np.arange(512, dtype=np.uint16) // 2),
        **WINDOW,
    ),
    "a modality table": make_dataset(
        255 - GRAY,
        ModalityLUTSequence=make_lut_sequence(0, 16, np.arange(256, dtype=np.uint16)[::-1]),
        **WINDOW,
    ),
    "an enhanced file's groups": make_dataset(
        GRAY_16 + 1024,
        SharedFunctionalGroupsSequence=[
            make_item(PixelValueTransformationSequence=[make_item(RescaleSlope=1, RescaleIntercept=-1024)])
        ],
        PerFrameFunctionalGroupsSequence=[make_item(FrameVOILUTSequence=[make_item(**WINDOW)])],
    ),
}


@pytest.mark.parametrize("variant", GRAY_FORMATS)
def test_each_gray_variant_shows_the_same_image(render_dataset, variant):
    np.testing.assert_equal(render_dataset(GRAY_FORMATS[variant]), np.dstack([GRAY] * 3))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_luts_first_value_is_signed_after_a_negative_rescale(render_dataset, syntax):
    table = make_lut_sequence(2**16 - 1024, 8, np.arange(256, dtype=np.uint16))
    dataset = make_dataset(GRAY_16, 12, RescaleSlope=1, RescaleIntercept=-1024, VOILUTSequence=table)
    dataset.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_equal(render_dataset(dataset)[..., 0], GRAY)


@pytest.mark.parametrize(("values", "limit"), [([-600], None), ([-600, -580, -560], -560), ([3000], None)])
def test_padding_is_black_and_does_not_move_the_range(render_dataset, values, limit):
    padding = np.resize(np.array(values, np.int16), (20, 40))
    dataset = make_dataset(np.vstack([SIGNED, padding]))
    dataset.add_new("PixelPaddingValue", "SS", values[0])
    dataset.add_new("PixelPaddingRangeLimit", "SS", limit)
    np.testing.assert_equal(render_dataset(dataset)[..., 0], np.vstack([GRAY, np.zeros_like(padding)]))


def test_a_range_is_shared_in_rescaled_units(write_file, identify_files):
    signed = make_dataset(SIGNED)
    unsigned = make_dataset((SIGNED + 1024).astype(np.uint16), RescaleSlope=1, RescaleIntercept=-1024)
    files = identify_files(write_file("a", encode_dataset(signed)), write_file("b", encode_dataset(unsigned)))
    preprocessing = Preprocessing(40, intensity_range=estimate_intensity_range(files))
    for file in files:
        np.testing.assert_equal(preprocessing.decode_pixels(file, None)[..., 0], GRAY)


def test_a_window_clips_and_a_large_image_is_rendered_like_a_small_one():
    large = np.tile(SIGNED, (8, 8))
    np.testing.assert_equal(
        dicom.decode_content(encode_dataset(make_dataset(large, **WINDOW))).render_pixels()[..., 0],
        large.clip(0, 255),
    )


def test_each_color_variant_shows_the_same_image(render_dataset):
    np.testing.assert_equal(render_dataset(make_dataset(COLOR)), COLOR)
    planes = make_dataset(COLOR, PlanarConfiguration=1, PixelData=COLOR.transpose(2, 0, 1).tobytes())
    np.testing.assert_equal(render_dataset(planes), COLOR)
    ybr = np.asarray(Image.fromarray(COLOR).convert("YCbCr"))
    np.testing.assert_allclose(
        render_dataset(make_dataset(ybr, PhotometricInterpretation="YBR_FULL")), COLOR, atol=3
    )


def test_a_palette_is_applied(render_dataset):
    palette, dataset = (
        COLOR.reshape(-1, 3)[:256],
        make_dataset(GRAY, PhotometricInterpretation="PALETTE COLOR"),
    )
    for color, entries in zip(["Red", "Green", "Blue"], palette.T.astype(np.uint16) * 257, strict=True):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", entries.tobytes())
    np.testing.assert_equal(render_dataset(dataset), palette[GRAY])


ENCODERS = {
    uid.JPEGBaseline8Bit: lambda samples, bits: imagecodecs.jpeg8_encode(samples, 100, subsampling="444"),
    uid.JPEGExtended12Bit: lambda samples, bits: imagecodecs.jpeg8_encode(samples, 100, bitspersample=bits),
    uid.JPEGLosslessSV1: lambda samples, bits: imagecodecs.jpeg8_encode(
        samples, lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda samples, bits: imagecodecs.jpegls_encode(samples, bitspersample=bits),
    uid.JPEG2000Lossless: lambda samples, bits: imagecodecs.jpeg2k_encode(
        samples, codecformat="j2k", bitspersample=bits
    ),
    uid.HTJ2KLossless: lambda samples, bits: imagecodecs.htj2k_encode(samples, reversible=True),
}


@pytest.mark.parametrize("syntax", [*ENCODERS][1:], ids=lambda syntax: syntax.keyword)
def test_a_compressed_radiograph_shows_the_same_image_unless_it_is_truncated(render_dataset, syntax):
    stream = ENCODERS[syntax](GRAY_12, 12)
    np.testing.assert_equal(
        render_dataset(set_compressed_pixels(make_dataset(GRAY_12, 12), syntax, stream))[..., 0], GRAY
    )
    assert "cut off" in render_dataset(
        set_compressed_pixels(make_dataset(GRAY_12, 12), syntax, stream[: len(stream) // 2])
    )


@pytest.mark.parametrize(
    ("syntax", "space", "error"),
    [
        (uid.JPEGBaseline8Bit, "YBR_FULL", 4),
        (uid.JPEGLosslessSV1, "RGB", 0),
        (uid.JPEGLSLossless, "RGB", 0),
        (uid.JPEG2000Lossless, "YBR_RCT", 0),
    ],
)
def test_a_compressed_photograph_keeps_its_colors(render_dataset, syntax, space, error):
    dataset = set_compressed_pixels(
        make_dataset(COLOR, PhotometricInterpretation=space), syntax, ENCODERS[syntax](COLOR, 8)
    )
    np.testing.assert_allclose(render_dataset(dataset), COLOR, atol=error)


@pytest.mark.parametrize("samples", [GRAY_12, SIGNED, COLOR], ids=["unsigned", "signed", "color"])
def test_run_length_coding_deflation_and_a_missing_preamble_change_nothing(render_dataset, samples):
    plain, coded, deflated = (make_dataset(samples) for _ in range(3))
    coded.compress(uid.RLELossless)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    expected, bare = render_dataset(plain), io.BytesIO()
    del plain.file_meta
    plain.save_as(bare, implicit_vr=True, little_endian=True)
    for variant in coded, deflated, bare.getvalue():
        np.testing.assert_equal(render_dataset(variant), expected)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (make_dataset(GRAY, NumberOfFrames=2, Rows=20), "2 frames"),
        (make_dataset(GRAY, Rows=20_000, Columns=20_000), "100 million pixels"),
        (make_dataset(GRAY, Rows=None), "no pixel data"),
        (set_compressed_pixels(make_dataset(GRAY), uid.MPEG2MPML, b"film"), "MPEG2"),
    ],
)
def test_an_unusable_file_is_refused_from_its_header(write_file, dataset, cause):
    path = write_file("x.dcm", encode_dataset(dataset))
    assert cause in compute_image_digests([path])[1][path]


def test_a_rescale_that_is_not_a_number_makes_the_file_unreadable(render_dataset):
    content = encode_dataset(make_dataset(SIGNED, RescaleSlope="1.25", RescaleIntercept=0, **WINDOW))
    assert "damaged" in render_dataset(content.replace(b"1.25", b"1,25"))


def test_a_stream_larger_than_its_header_says_is_not_decoded(render_dataset):
    stream = imagecodecs.jpegls_encode(np.zeros((400, 400), np.uint8))
    assert "buffer is smaller" in render_dataset(
        set_compressed_pixels(make_dataset(GRAY), uid.JPEGLSLossless, stream)
    )


def test_a_deflated_file_may_not_decompress_past_the_limit(render_dataset, monkeypatch):
    monkeypatch.setattr(dicom, "MAX_IMAGE_BYTES", 100_000)
    dataset = make_dataset(np.zeros((400, 400), np.uint8))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert "MB, the limit" in render_dataset(dataset)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_file_truncated_anywhere_gives_no_pixels(render_dataset, syntax):
    dataset = make_dataset(GRAY_12)
    if syntax.is_compressed:
        dataset.compress(syntax)
    content = encode_dataset(dataset)
    for length in range(132, len(content) - 10, 97):
        assert re.search("cut off|truncated", render_dataset(content[:length]))


def test_a_manifests_patients_and_the_headers_both_count(tmp_path, write_file):
    for number, patient in enumerate(["", "", "A", "a", "B", "", ""]):
        write_file(f"{number}.dcm", encode_dataset(make_dataset(GRAY + number, PatientID=patient)))
    given = ["", "x", "x", "", "", "b", ""]
    sheet = write_file(
        "m.csv", "image,label,patient\n" + "".join(f"{n}.dcm,c,{p}\n" for n, p in enumerate(given))
    )
    patients = hash_images(load_data(sheet, Layout()), False).manifest.rows["patient"]
    assert pd.factorize(patients)[0].tolist() == [0, 1, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("ids", [["Anonymous"] * 2, ["000000"] * 30])
def test_an_anonymizers_placeholder_is_not_one_patient(ids, caplog, tmp_path):
    rows = pd.DataFrame({"patient": [""] * (len(ids) + 2)})
    manifest = Manifest(tmp_path, rows, pd.DataFrame(index=rows.index))
    patients = link_dicom_patients(manifest, pd.Series([*ids, "p", "p"])).rows["patient"]
    assert patients.nunique() == len(ids) + 1
    assert "placeholder" in caplog.text


def test_a_run_keeps_a_patient_on_one_side_and_no_header_field(
    synthetic_dataset, synthetic_manifest, paper_settings, tmp_path, write_file, caplog
):
    secrets = {
        "PatientName": "Secret^Name",
        "InstitutionName": "Secret Clinic",
        "PatientBirthDate": "19470331",
    }
    synthetic_manifest = synthetic_manifest.assign(
        person=[f"SECRET{row // 5}" for row in range(len(synthetic_manifest))]
    )
    for row, (image, person) in enumerate(synthetic_manifest[["image", "person"]].to_numpy()):
        image = np.asarray(Image.open(synthetic_dataset / image))
        write_file(f"IM{row}", encode_dataset(make_dataset(image, PatientID=person, **secrets)))
    synthetic_manifest["image"] = [f"IM{row}" for row in range(len(synthetic_manifest))]

    def train_run(name, rows):
        rows.drop(columns="person").to_csv(tmp_path / f"{name}.csv", index=False)
        return pcp_train.run(
            tmp_path / f"{name}.csv",
            synthetic_dataset / "priors.csv",
            tmp_path / "runs" / name,
            paper_settings,
        )

    made = pd.read_csv(train_run("made", synthetic_manifest).folder / "split.csv").set_index("image")["split"]
    synthetic_manifest["split"] = synthetic_manifest["image"].map(made)
    assert synthetic_manifest.groupby("person")["split"].nunique().eq(1).all()

    tested = synthetic_manifest["split"].eq("test").sum()
    synthetic_manifest.loc[synthetic_manifest["split"].eq("train").idxmax(), "split"] = "test"
    own = train_run("own", synthetic_manifest)
    assert (len(own.predictions), own.metrics["images"]["scored"]) == (tested + 1, tested)

    files = [file.read_bytes() for file in (tmp_path / "runs").rglob("*") if file.is_file()]
    written = b"".join([*files, caplog.text.encode()]).lower()
    assert b"im42" in written
    assert not [text for text in (b"secret", b"19470331", b"1.2.840.10008") if text in written]
