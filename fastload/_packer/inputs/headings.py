"""What the headings of label files mean, as `heading` spells them."""

FILE_HEADS = {
    *("filename", "filenames", "file", "fname", "path", "paths", "filepath", "filepaths", "img"),
    *("image", "imagename", "imagepath", "imagefile", "imagefilename", "imgname", "imgpath"),
    *("imageid", "imgid", "imageindex", "idcode", "relativeimpath"),
}
NAME_HEADS = {*FILE_HEADS, "id", "name"}
LABEL_HEADS = {"label", "labels", "class", "classes", "category", "target", "predictionstring"}
# These hold the labels if no column has one of the headings above.
LIKELY_LABEL_HEADS = {
    *(
        stem + end
        for stem in ("class", "label", "category")
        for end in ("id", "name", "index", "idx")
    ),
    *("breed", "species", "diagnosis", "dx", "tags", "findinglabels"),
}
# What a row's 1 and 0 mean under each.
FLAG_HEADS = {
    **dict.fromkeys(
        ("istrain", "istraining", "istrainingimage", "istrainingimg"), ("train", "test")
    ),
    **dict.fromkeys(("isval", "isvalid", "isvalidation"), ("valid", "train")),
    "istest": ("test", "train"),
}
SPLIT_HEADS = {"split", "subset", "partition", "usage", "datasplit", *FLAG_HEADS}
UNSURE_SPLIT_HEADS = {"set", "phase", "dataset"}
ROW_NUMBER_HEADS = {"", "unnamed0", "id", "index", "idx", "no", "row", "rownumber", "n", "num"}
TEXT_HEADS = {"caption", "captions", "text", "description", "prompt", "sentence", "comment", "alt"}
NEVER_LABEL_HEADS = {
    *("width", "height", "bytes", "filesize", "timestamp", "url", "link", "md5", "sha1", "sha256"),
    *("hash", "encodedpixels", "fold", "kfold"),
}
UNLIKELY_LABEL_HEADS = {
    *("size", "date", "time", "license", "licence", "author", "source", "score", "price", "weight"),
    *("confidence", "patientid", "lesionid", "userid", "age", "count"),
}
# Published lists whose own name is the only heading of their second column.
HEAD_BY_FILE = {
    **dict.fromkeys(("Flickr8k.token", "Flickr8k.lemma.token", "results_20130124"), "caption"),
    "train_test_split": "is_training_image",
    "list_eval_partition": "partition",
}


def heading(text: str) -> str:
    """A heading less its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, text.lower()))
