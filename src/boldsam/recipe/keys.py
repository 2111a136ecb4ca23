"""Declare every key of a recipe. The checks, the flags and the manual's table come from here.

A run stores its keys in this order. A preset may override a default.
"""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from boldsam._core.spelling import DATASETS
from boldsam.recipe import values as read
from boldsam.recipe._key import Field, Key
from boldsam.recipe.families import FAMILIES
from boldsam.recipe.presets import METHODS, POSTERIORS

if TYPE_CHECKING:
    _Posterior = str
else:
    _Posterior = Literal[*POSTERIORS]

_MOST = 2**31 - 1
_COUNT, _POSITIVE_COUNT, _SHARE, _POSITIVE = (0, _MOST), (1, _MOST), (0, 1), (1e-12, 1e12)
_RATE = (0, 1e37)  # Adam divides its rate by as little as 0.1, and the result must fit float32.
_CODE = "package.module:factory"

_Column = partial(Key, flag="COLUMN", read=read.name, form="a name")
_Stored = partial(Key, stored=True)


# fmt: off
class Keys:
    data: Annotated[str | list[str], _Stored(
        f"The data to train on: {', '.join(DATASETS)}, or the path of folders of images or sounds, "
        "or of a CSV, NPZ or Parquet file. Several sources are joined.",
        flag="NAME|PATH", read=read.sources, form="a name or a path, or a list of them",
    )] = "digits"
    image_size: Annotated[int | str | None, Key(
        "Scale and crop images to this size.",
        flag="N|WxH", read=read.image_size, form="a side, or WIDTHxHEIGHT",
    )] = None
    grey: Annotated[bool, Key("Make colour images grey, for a grey sensor.", flag="")] = False
    label: Annotated[str | None, _Column("The column that holds the class or measurement.")] = None
    task: Annotated[str | None, Key(
        "Whether the label is a class (the default) or, with regression, a measurement. With "
        "anomaly, the model learns what is normal, and needs no label.",
        flag="NAME", read=read.task, form="classification, regression or anomaly",
    )] = None
    normal: Annotated[list[str], Key(
        "For anomaly, the labels of the normal examples. The others only score the model.",
        flag="A,B", read=read.names, form="a name, or a list of them",
    )] = []
    drift: Annotated[float, Key(
        "For anomaly, a level that wanders in the normal data may go so many times as far. With 0, "
        "a slow change is a fault.", (0, 1000), flag="N",
    )] = 5.0
    unknown: Annotated[float | None, Key(
        "Let a classifier answer unknown, which it does for this share of the known examples.",
        (1e-6, 0.5), flag="P%", read=read.share, form="a share of up to 50%, such as 5%",
    )] = None
    group: Annotated[str | None, _Column(
        "Examples with the same value in this column stay in one split. For images and sounds, "
        "give a regular expression that finds the group in a file's name.", flag="COLUMN|REGEX",
    )] = None
    time: Annotated[str | None, _Column(
        "The column of a log's clock, which orders the rows and is not an input. By default it is "
        "found. With none, no column is taken for a clock or a counter.",
    )] = None
    test_groups: Annotated[list[str], Key(
        "The groups to use as the test data.", flag="A,B", read=read.names,
        form="a name, or a list of them",
    )] = []
    window: Annotated[int | float | None, Key(
        "Read a table as a series, in windows of this many rows. For sound, the seconds in a clip.",
        (1e-3, 2**20), flag="ROWS|SECONDS", read=read.number, form="a number above 0",
    )] = None
    hop: Annotated[int | None, Key(
        "The rows from one window's start to the next; half a window by default.",
        _POSITIVE_COUNT, flag="ROWS",
    )] = None
    time_axis: Annotated[int | None, Key(
        "The time axis of an array of windows, such as 1 for [n, time, channels]. By default it is "
        "the longer axis.", (1, 2),
    )] = None
    front_end: Annotated[Literal["raw", "spectrum"] | None, Key(
        "What a model of a series takes. By default it is chosen on held-out data.",
        flag="raw|spectrum",
    )] = None
    no_header: Annotated[bool, Key(
        "The CSV has no header: columns go by their number, and the last is the label.",
        flag="",
    )] = False
    categorical: Annotated[list[str], _Column(
        "Columns to read as words, whatever they look like.", read=read.names,
        form="a name, or a list of them",
    )] = []
    ignore: Annotated[list[str], _Column(
        "Columns to leave out.", read=read.names, form="a name, or a list of them"
    )] = []
    background: Annotated[str | None, Key(
        "Long recordings without the words. The model then learns to spot the clips' words in a "
        "stream.", flag="FOLDER",
    )] = None
    false_alarms: Annotated[float | str | None, Key(
        "The false alarms that the stored threshold allows: so many an hour for a model that "
        "listens for words (1 by default), or for anomaly a percentage of the windows (1%).",
        flag="N|P%", read=read.alarm_rate,
        form="a number above 0, such as 0.5, or a percentage below 100, such as 1%",
    )] = None
    copies: Annotated[Literal["together", "apart"], Key(
        "Whether copies and near copies of an example stay together in one split. Use apart if "
        "they are alike only by chance.", stored=True,
    )] = "together"
    reader: Annotated[int, Key(
        "The version of the rules that read and split the data. A stored run keeps its own.",
        (1, 3), stored=True,
    )] = 3
    holdout: Annotated[float, Key("The share of data set aside for a certificate.", _SHARE)] = 0.0
    validation: Annotated[float, _Stored("The share of data set aside to validate.", _SHARE)] = 0.1
    validate_every: Annotated[int, Key("Epochs between validations.", _POSITIVE_COUNT)] = 1
    train_size: Annotated[int | None, Key(
        "Train on only this many examples, with each class in proportion.", (2, _MOST), flag="N"
    )] = None
    label_noise: Annotated[float, _Stored(
        "Replace this share of the training labels with random ones.", _SHARE, flag="P"
    )] = 0.0
    balance: Annotated[bool, Key("Show every class equally often.", flag="")] = False
    class_weights: Annotated[Literal["balanced"] | list[float] | dict[str, float] | None, Key(
        "Weigh each class's loss: balanced, a list in the order of the classes, or NAME=WEIGHT,...",
        flag="WEIGHTS", read=read.class_weights,
        form="balanced, or numbers above 0 such as 1,3 or cat=1,dog=3",
    )] = None
    augment: Annotated[list[str] | None, Key(
        "The augmentations to use, such as crop,flip, or none. Images have crop, flip, cutout "
        "and exposure. Sound and series have shift, stretch, gain and noise, and sound has masks "
        "too.",
        flag="LIST", read=read.augmentations, form="a list of names",
    )] = None
    crop: Annotated[int, _Stored("Move each image by up to this many pixels.", _COUNT)] = 0
    flip: Annotated[bool, _Stored("Mirror half of the images.")] = False
    cutout: Annotated[int, _Stored("Blank a square of this side in each image.", _COUNT)] = 0
    exposure: Annotated[float, _Stored(
        "Make each image darker or brighter by up to this many stops. A stop doubles its pixels.",
        (0, 4),
    )] = 0.0

    model: Annotated[str, _Stored(
        f"The model: {', '.join(FAMILIES)}, or your own {_CODE}. The default suits the data.",
        flag="NAME", read=partial(read.code, "model", FAMILIES), form="a name, or code",
    )] = "mlp"
    width: Annotated[int | None, Key("The first stage's channels.", (1, 16384), flag="W")] = None
    stages: Annotated[str | None, Key(
        "The stages of resnet-budget, separable, resnet-1d or causal, as channels and blocks.",
        read=read.stages, form="text such as 64x1,112x2,128x2",
    )] = None
    budget: Annotated[int | None, Key(
        "Pick a model whose exported file, and whose data in flash, fit this size, such as 96KiB "
        "or 100kB.",
        (1, 2**40), flag="SIZE", read=read.byte_size,
        form="a number of bytes, or a size such as 96KiB or 100kB",
    )] = None
    ram: Annotated[int | None, Key(
        "With a budget, the most working memory (the arena) that the C export needs.", (1, 2**40),
        flag="SIZE", read=read.byte_size,
        form="a number of bytes, or a size such as 48KiB or 50kB",
    )] = None
    instructions: Annotated[int | None, Key(
        "With a budget, the most instructions that the C export takes on the target, by an "
        "estimate: for an input, or with background for a second of sound.",
        (1, 2**40), flag="N", read=read.large_count,
        form="a whole number, such as 5000000 or 5M",
    )] = None
    target: Annotated[Literal["cortex-m0", "cortex-m4", "rv32"], Key(
        "The chip whose instructions count: cortex-m0, cortex-m4 or rv32.", flag="CHIP",
    )] = "cortex-m4"
    arithmetic: Annotated[Literal["integer", "float"], _Stored(
        "What the trained model computes in, when it is scored and exported. The default is "
        "integer, wherever that is possible.",
        flag="integer|float", form="integer or float",
    )] = "float"
    keep: Annotated[Literal["best", "last"] | list[str], Key(
        "With best, the run ends on the weights of its best validation epoch. Any other name is a "
        "layer of your own model that stays real when the model is converted.",
        flag="best|NAMES", read=read.kept, form="best, last, or names of layers",
    )] = "last"
    weights_only: Annotated[bool, Key(
        "Convert your own model's weights alone, and leave its activations real.", goes_with="keep"
    )] = False
    init: Annotated[str | None, Key("Start from this run's weights.", flag="RUN")] = None
    fall_back: Annotated[bool, Key(
        "End on the weights of init if they validate better than the trained ones. This is the "
        "default if that run already does the task, and no learning rate is given."
    )] = False
    method: Annotated[str, _Stored(
        f"How to train: {', '.join(METHODS)}, or your own {_CODE}. The default is bold-sam, with "
        "k = as-needed.",
        flag="NAME", read=partial(read.code, "method", METHODS), form="a name, or code",
    )] = "bold-sam"
    weights: Annotated[Literal["boolean", "latent", "float"] | None, Key(
        "The kind of weights that your own method trains."
    )] = None
    posterior: Annotated[_Posterior | None, Key(
        f"Fit a posterior: {', '.join(POSTERIORS)}. It seeks flat minima if the method does.",
        flag="NAME", form="a name",
    )] = None

    epochs: Annotated[int, _Stored("Passes over the data.", _POSITIVE_COUNT, flag="N")] = 20
    minutes: Annotated[float | None, Key(
        "Train for about so long, in place of a number of epochs.", (1e-3, 1e6), flag="N"
    )] = None
    patience: Annotated[int | None, Key(
        "Stop after this many epochs without a better validation score.",
        _POSITIVE_COUNT, flag="N",
    )] = None
    real_epochs: Annotated[int, Key(
        "For this many epochs at the start, clip activations instead of taking their signs.", _COUNT
    )] = 0
    teacher: Annotated[str | None, Key(
        "Learn from a teacher's outputs: those of a run, of a pretrained model or, with self, "
        "of your model trained first with float weights.",
        flag="RUN|timm:NAME|self",
    )] = None
    unlabelled: Annotated[str | None, Key(
        "More examples to train on, which the teacher labels.", flag="PATH"
    )] = None
    teacher_size: Annotated[int | str | None, Key(
        "Scale images to this size for a pretrained teacher; timm's own by default.",
        read=partial(read.image_size, key="teacher_size"), form="a side, or WIDTHxHEIGHT",
    )] = None
    teacher_mean: Annotated[list[float] | None, Key(
        "A pretrained teacher gets (pixel/255 − mean)/std: timm's values by default, or else the "
        "student's.",
        read=partial(read.numbers, -1e12), form="a number, or one a channel",
    )] = None
    teacher_std: Annotated[list[float] | None, Key(
        "The std in the formula of teacher_mean.",
        read=partial(read.numbers, 1e-12), form="a number above 0, or one a channel",
    )] = None
    teacher_model: Annotated[str | None, Key(
        "The teacher's factory, if it trained a model of your own.",
        read=partial(read.code, "teacher_model", ()), form="code", goes_with="teacher",
    )] = None
    distill: Annotated[float, _Stored(
        "The teacher's share of the loss.", _SHARE, goes_with="teacher"
    )] = 0.9
    distill_temperature: Annotated[float, _Stored(
        "Teacher's and student's logits are divided by this.", _POSITIVE, goes_with="teacher"
    )] = 2.0
    loss: Annotated[str | None, Key(
        "Your own loss, a function of the outputs and the labels, in place of cross-entropy.",
        read=partial(read.code, "loss", ()), form="code",
    )] = None
    label_smoothing: Annotated[float, Key(
        "The share of each label that is spread over all classes.", (0, 0.99)
    )] = 0.0
    mixup: Annotated[float, Key(
        "Blend pairs of examples, by a share drawn from Beta(mixup, mixup).", (0, 100)
    )] = 0.0
    batch_size: Annotated[int, _Stored("Examples in each step.", (2, _MOST), flag="N")] = 128
    batch_parts: Annotated[int, Key(
        "Run each batch in this many parts, each with its own probe and batch statistics.",
        _POSITIVE_COUNT,
    )] = 1
    seed: Annotated[int, _Stored(
        "Fixes the starting weights, the split and the batches.", (0, 2**63 - 1), flag="S"
    )] = 0
    schedule: Annotated[Literal["cosine", "linear", "constant"], _Stored(
        "How the learning rates change over the run. With linear, they rise over the first 5% of "
        "the steps, and then fall in a line."
    )] = "cosine"

    lr: Annotated[float, _Stored("The learning rate of bits, or of a float model.", _RATE)] = 0.2
    real_lr: Annotated[float, _Stored("The real parameters' learning rate.", _RATE)] = 0.01
    weight_decay: Annotated[float, _Stored("Decoupled decay of the real weights.", _RATE)] = 0.0
    normalize: Annotated[bool, _Stored(
        "Divide each layer's gradient by its running root mean square.", goes_with="rule"
    )] = True
    rule: Annotated[Literal["accumulate", "single"], _Stored(
        "accumulate flips each bit whose gradients have added up, and single flips one bit a step."
    )] = "accumulate"
    threshold: Annotated[float, _Stored("The mean gradient at which Bop flips.", _RATE)] = 1e-6
    k: Annotated[int | float | Literal["auto", "search", "as-needed"], _Stored(
        "How many bits the probe flips: a count, a share below 1, as-needed (none until the model "
        "memorises), auto (steered by the sharpness) or search (a run for each of five values).",
        flag="K", read=read.radius,
        form="a count of bits such as 500, a share below 1 such as 0.001, as-needed, auto or "
        "search",
    )] = 0.001
    k_decay: Annotated[float, _Stored(
        "k shrinks by the factor e^(−k_decay) a step.", _RATE, goes_with="probe"
    )] = 0.0
    k_warmup: Annotated[float, Key(
        "k rises from 0 over this share of the run.", _SHARE, goes_with="probe"
    )] = 0.0
    k_split: Annotated[Literal["global", "layers"], Key(
        "Pick the k bits from the whole model, or a share from each layer.", goes_with="probe"
    )] = "global"
    mix: Annotated[float, Key(
        "The share of the update that comes from the probed pass.", _SHARE, goes_with="probe",
    )] = 1.0
    target_sharpness: Annotated[float, _Stored("The sharpness that k = auto seeks.", _RATE)] = 0.15
    relative_target: Annotated[bool, _Stored(
        "Whether target_sharpness is a share of the loss.", goes_with="target_sharpness"
    )] = True
    probe: Annotated[Literal["fresh", "previous"], _Stored(
        "The gradient that picks the probe's bits. previous saves a pass.", flag="NAME"
    )] = "fresh"
    rho: Annotated[float, _Stored("How far the probe moves the real weights.", _RATE)] = 0.0
    adaptive: Annotated[bool, _Stored("Scale SAM's probe by each weight's size.")] = False
    fault_rate: Annotated[float, Key(
        "Train for memory that flips this share of its bits, such as 0.05 or 5%.", (0, 0.5),
        flag="P", read=read.share,
    )] = 0.0
    harden: Annotated[bool, Key(
        "Train against an attacker who chooses which bits to flip.", flag=""
    )] = False

    temperature: Annotated[float, Key("A posterior's temperature; 1 is Bayes.", _POSITIVE)] = 1.0
    prior_std: Annotated[float, Key("The spread of a Gaussian prior.", _POSITIVE)] = 0.1
    burn_in: Annotated[float, Key("The share of steps before sampling starts.", _SHARE)] = 0.0
    rank: Annotated[int, Key("The rank of SWAG's covariance.", (0, 1000))] = 0
    dropout: Annotated[float, Key("MC dropout's rate. 0 keeps the model's own.", (0, 0.99))] = 0.0
    members: Annotated[int, Key("The number of models in an ensemble.", (1, 1000))] = 1
    draws: Annotated[int | None, Key("Draws that each prediction averages.", (1, 100_000))] = None
    refresh: Annotated[int, Key("Batches that give each draw its running statistics.", _COUNT)] = 0

    freeze_bits: Annotated[bool, _Stored(
        "Train only the real parameters, as a baseline that shows how much the bits learn."
    )] = False
    autocast: Annotated[bool, _Stored(
        "Compute in bfloat16, as a GPU does by default. Binary layers stay exact.", flag=""
    )] = False
    gradients: Annotated[Literal["exact", "rounded"], Key(
        "With rounded, the backward pass uses 8-bit integers, which is faster. On a CPU with AVX2, "
        "that is the default for the built-in binary models other than the MLPs.",
        flag="exact|rounded", stored=True,
    )] = "exact"
    kernels: Annotated[bool, _Stored("False runs layers and optimizers in plain torch.")] = True
    device: Annotated[str, _Stored(
        "Where to train: cpu, cuda, cuda:1 and so on. By default cuda if there is one.", flag="NAME"
    )] = "auto"
    threads: Annotated[int | None, Key(
        "CPU threads. By default one a core, but one for a small mlp.", (1, 1024), flag="N"
    )] = None
    tensorboard: Annotated[bool, Key("Also log to RUN/tensorboard.", flag="")] = False
    out: Annotated[str | None, Key(
        "The run's folder; a new one in runs/ by default.", flag="RUN"
    )] = None
    resume: Annotated[bool, Key("Continue the run that --out names.", flag="")] = False
    overwrite: Annotated[bool, Key("Replace the run that --out names.", flag="")] = False
# fmt: on


KEYS = {
    name: Field.declared(name, annotation, getattr(Keys, name))
    for name, annotation in Keys.__annotations__.items()
}


def proper_key(spelt: object) -> str:
    key = str(spelt).strip().replace("-", "_")
    return key.lower() if key.lower() in KEYS else key
