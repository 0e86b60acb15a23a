"""Layouts of public datasets' downloads. Each packs rightly, or names the flag with which it does.

The names and shapes follow the datasets' own; the images and labels are made up.
"""

import io
import json
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from typer.testing import CliRunner

from fastload._cli import app
from support.awkward import write_tree
from support.pictures import encode
from support.sources import files_of, labels_of, tar_of, zip_of

MASK = encode(Image.new("P", (12, 8), 1), "PNG")


class Layout(NamedTuple):
    files: dict
    command: str
    labels: str
    refused_for: str = ""  # The flags to add, the first of which the refusal must name.
    noted_for: str = ""  # Likewise, where the first try packs as ImageFolder reads it.


def mat(**variables):
    savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def coco(names, annotations, categories):
    images = [{"id": 10 + n, "file_name": name} for n, name in enumerate(names.split())]
    categories = [{"id": key, "name": name} for key, name in categories.items()]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


CARS = np.array(
    [
        ("car_ims/000001.jpg", 5, 1, 0),
        ("car_ims/000002.jpg", 9, 2, 0),
        ("car_ims/000003.jpg", 7, 1, 1),
    ],
    [("relative_im_path", object), ("bbox_x1", object), ("class", object), ("test", object)],
)
PLACES = "d/a/abbey/1.jpg d/a/arena/hockey/2.jpg d/b/bar/3.jpg d/b/beach/4.jpg"
PETS = "d/images/Maine_Coon_1.jpg d/images/Maine_Coon_10.jpg d/images/pug_2.jpg"
CUB = files_of(
    "d/images/001.Auk/A_1.jpg d/images/001.Auk/A_2.jpg d/images/002.Jay/J_1.jpg "
    "d/images/002.Jay/J_2.jpg",
    {
        "d/images.txt": "1 001.Auk/A_1.jpg\n2 001.Auk/A_2.jpg\n3 002.Jay/J_1.jpg\n"
        "4 002.Jay/J_2.jpg\n",
        "d/train_test_split.txt": "1 0\n2 1\n3 1\n4 0\n",
        "d/image_class_labels.txt": "1 1\n2 1\n3 2\n4 2\n",
    },
)
FOOD = files_of(
    "d/images/pie/1.jpg d/images/pie/2.jpg d/images/soup/3.jpg d/images/soup/4.jpg",
    {
        "d/meta/train.txt": "pie/1\nsoup/3\n",
        "d/meta/test.txt": "pie/2\nsoup/4\n",
        "d/meta/train.json": '{"pie": ["pie/1"], "soup": ["soup/3"]}',
    },
)
CELEBA = files_of(
    "d/img/000001.jpg d/img/000002.jpg d/img/000003.jpg",
    {
        "d/list_attr_celeba.txt": "3\nBald Male Young\n000001.jpg -1  1  1\n000002.jpg  1 -1 -1\n"
        "000003.jpg -1 -1  1\n",
        "d/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 1\n000003.jpg 2\n",
    },
)
LAYOUTS = {
    "Places365's folders": Layout(
        files_of(PLACES),
        "d",
        "1=a/abbey 2=a/arena/hockey 3=b/bar 4=b/beach",
        noted_for="--labels-from path",
    ),
    "Places365's list": Layout(
        files_of(
            PLACES,
            {
                "l.txt": "/a/abbey/1.jpg 0\n/a/arena/hockey/2.jpg 1\n/b/bar/3.jpg 2\n"
                "/b/beach/4.jpg 3\n"
            },
        ),
        "d --labels l.txt",
        "1=0 2=1 3=2 4=3",
    ),
    "CUB-200": Layout(
        CUB,
        "d/images",
        "test/A_1=001.Auk test/J_2=002.Jay train/A_2=001.Auk train/J_1=002.Jay",
        noted_for="--labels d/images.txt --labels d/train_test_split.txt",
    ),
    "CUB-200's numbers": Layout(
        CUB, "d --labels d/images.txt --labels d/image_class_labels.txt", "A_1=1 A_2=1 J_1=2 J_2=2"
    ),
    "Food-101": Layout(
        FOOD,
        "d/images",
        "test/2=pie test/4=soup train/1=pie train/3=soup",
        noted_for="--labels d/meta/train.txt --labels d/meta/test.txt",
    ),
    "Food-101's JSON": Layout(FOOD, "d --labels d/meta/train.json", "1=pie 3=soup"),
    "Food-101's tar": Layout(
        {"food.tar.gz": tar_of(FOOD, "gz")},
        "food.tar.gz",
        "test/2=pie test/4=soup train/1=pie train/3=soup",
        noted_for="--labels meta/train.txt --labels meta/test.txt",
    ),
    "Stanford Cars": Layout(
        files_of(
            "d/car_ims/000001.jpg d/car_ims/000002.jpg d/car_ims/000003.jpg",
            {"d/cars_annos.mat": mat(annotations=CARS)},
        ),
        "d/car_ims",
        "test/000003=1 train/000001=1 train/000002=2",
        "--labels d/cars_annos.mat",
    ),
    "Oxford pets": Layout(
        files_of(PETS),
        "d/images",
        "Maine_Coon_1=Maine_Coon Maine_Coon_10=Maine_Coon pug_2=pug",
        "--labels-from name",
    ),
    "Oxford pets' list": Layout(
        files_of(
            PETS,
            {
                "list.txt": "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n"
                "Maine_Coon_1 1 1 1\nMaine_Coon_10 1 1 1\npug_2 2 2 1\n"
            },
        ),
        "d/images --labels list.txt",
        "Maine_Coon_1=1 Maine_Coon_10=1 pug_2=2",
        "--label-column 2",
    ),
    "Oxford pets' splits and trimaps": Layout(
        files_of(
            PETS,
            {
                "d/annotations/trainval.txt": "Maine_Coon_1 1 1 1\npug_2 2 2 1\n",
                "d/annotations/test.txt": "Maine_Coon_10 1 1 1\n",
                **{f"d/annotations/trimaps/{Path(p).stem}.png": MASK for p in PETS.split()},
            },
        ),
        "d/images --masks d/annotations/trimaps "
        "--labels d/annotations/trainval.txt --labels d/annotations/test.txt",
        "test/Maine_Coon_10=1 trainval/Maine_Coon_1=1 trainval/pug_2=2",
        "--label-column 2",
    ),
    "Dogs vs. cats": Layout(
        {
            "d/train.zip": zip_of(files_of("train/cat.0.jpg train/cat.1.jpg train/dog.0.jpg")),
            "d/test1.zip": zip_of(files_of("test1/1.jpg")),
        },
        "d --unlabelled --labels-from name",
        "test1/1= train/cat.0=cat train/cat.1=cat train/dog.0=dog",
    ),
    "Pascal VOC": Layout(
        files_of(
            "d/JPEGImages/2007_1.jpg d/JPEGImages/2007_2.jpg d/JPEGImages/2007_3.jpg",
            {
                "d/SegmentationClass/2007_1.png": MASK,
                "d/SegmentationClass/2007_2.png": MASK,
                "d/ImageSets/Segmentation/train.txt": "2007_1\n",
                "d/ImageSets/Segmentation/val.txt": "2007_2\n",
            },
        ),
        "d/JPEGImages --masks d/SegmentationClass "
        "--labels d/ImageSets/Segmentation/train.txt --labels d/ImageSets/Segmentation/val.txt",
        "train/2007_1= val/2007_2=",
    ),
    "Cityscapes": Layout(
        files_of(
            "d/leftImg8bit/train/ulm/ulm_0_leftImg8bit.png "
            "d/leftImg8bit/val/bonn/bonn_1_leftImg8bit.png",
            {
                f"d/gtFine/{stem}_gtFine_{kind}.png": MASK
                for stem in ("train/ulm/ulm_0", "val/bonn/bonn_1")
                for kind in ("color", "instanceIds", "labelIds")
            },
        ),
        "d/leftImg8bit --masks d/gtFine",
        "train/ulm_0_leftImg8bit= val/bonn_1_leftImg8bit=",
        "--masks d/gtFine/*labelIds.png",
    ),
    "Kvasir-SEG": Layout(
        files_of("d/images/a.jpg d/images/b.jpg d/masks/a.jpg d/masks/b.jpg"),
        "d",
        "a= b=",
        noted_for="--masks masks",
    ),
    "CelebA's attributes": Layout(
        CELEBA,
        "d/img --labels d/list_attr_celeba.txt",
        "000001=Male+Young 000002=Bald 000003=Young",
    ),
    "CelebA's partition": Layout(
        CELEBA,
        "d/img --unlabelled --labels d/list_eval_partition.txt",
        "0/000001= 1/000002= 2/000003=",
        "--split-column partition",
    ),
    "Tiny ImageNet": Layout(
        files_of(
            "d/train/n00000001/images/a.JPEG d/train/n00000002/images/b.JPEG "
            "d/val/images/val_0.JPEG",
            {"d/val/val_annotations.txt": "val_0.JPEG\tn00000002\t0\t32\t44\t62\n"},
        ),
        "d",
        "train/a=n00000001 train/b=n00000002 val/val_0=n00000002",
        "--labels d/val/val_annotations.txt",
    ),
    "GTSRB": Layout(
        files_of(
            "d/00000.jpg d/00001.jpg",
            {
                "GT.csv": "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
                "00000.jpg;12;8;1;2;9;7;16\n00001.jpg;12;8;2;1;10;6;1\n"
            },
        ),
        "d --labels GT.csv",
        "00000=16 00001=1",
    ),
    "FGVC-Aircraft": Layout(
        files_of(
            "d/0034309.jpg d/1025794.jpg d/0056978.jpg",
            {
                "images_family_train.txt": "0034309 Boeing 707\n1025794 DC-8\n",
                "images_family_test.txt": "0056978 Boeing 707\n",
            },
        ),
        "d --labels images_family_train.txt --labels images_family_test.txt",
        "test/0056978=Boeing 707 train/0034309=Boeing 707 train/1025794=DC-8",
    ),
    "Stanford Online Products": Layout(
        files_of(
            "d/bike/11_0.JPG d/bike/11_1.JPG d/mug/12_0.JPG",
            {
                "Ebay_info.txt": "image_id class_id super_class_id path\n"
                "1 1 1 bike/11_0.JPG\n2 1 1 bike/11_1.JPG\n3 7 2 mug/12_0.JPG\n"
            },
        ),
        "d --labels Ebay_info.txt",
        "11_0=1 11_1=1 12_0=7",
    ),
    "HAM10000": Layout(
        files_of(
            "d/images_part_1/I_1.jpg d/images_part_2/I_2.jpg d/images_part_2/I_3.jpg",
            {
                "d/meta.csv": "lesion_id,image_id,dx,dx_type,age,sex,localization\n"
                "H_1,I_1,bkl,histo,80.0,male,ear\nH_1,I_2,nv,histo,,male,ear\n"
                "H_2,I_3,nv,follow_up,45.0,female,back\n"
            },
        ),
        "d",
        "I_1=bkl I_2=nv I_3=nv",
        noted_for="--labels d/meta.csv",
    ),
    "ISIC 2019": Layout(
        files_of(
            "d/I_1.jpg d/I_2.jpg",
            {"truth.csv": "image,MEL,NV,UNK\nI_1,0.0,1.0,0.0\nI_2,1.0,0.0,0.0\n"},
        ),
        "d --labels truth.csv",
        "I_1=NV I_2=MEL",
    ),
    "NIH chest X-rays": Layout(
        {
            "d/images_001.tar.gz": tar_of(files_of("images/1_0.png images/1_1.png"), "gz"),
            "d/images_002.tar.gz": tar_of(files_of("images/2_0.png images/2_1.png"), "gz"),
            "e.csv": b"Image Index,Finding Labels,Follow-up #,Patient ID,"
            b"OriginalImage[Width,Height],\n1_0.png,Mass,0,1,12,8,\n"
            b"1_1.png,Mass|Edema,1,1,12,8,\n2_0.png,Edema,0,2,12,8,\n"
            b"2_1.png,No Finding,1,2,12,8,\n",
        },
        "d --labels e.csv",
        "1_0=Mass 1_1=Edema+Mass 2_0=Edema 2_1=No Finding",
        "--multi-label",
    ),
    "Human Protein Atlas, its four stains joined": Layout(
        files_of("d/a.png d/b.png", {"t.csv": "Id,Target\na,16 0\nb,7\n"}),
        "d --labels t.csv",
        "a=0+16 b=7",
        "--multi-label",
    ),
    "Planet's Amazon": Layout(
        files_of(
            "d/t_0.jpg d/t_1.jpg d/t_2.jpg",
            {"t.csv": "image_name,tags\nt_0,haze primary\nt_1,clear primary\nt_2,clear\n"},
        ),
        "d --labels t.csv",
        "t_0=haze+primary t_1=clear+primary t_2=clear",
        "--multi-label",
    ),
    "Imagenette": Layout(
        files_of(
            "d/train/n1/a.JPEG d/train/n2/b.JPEG d/val/n1/c.JPEG",
            {
                "noisy.csv": "path,noisy_labels_0,noisy_labels_50,is_valid\n"
                "train/n1/a.JPEG,n1,n2,False\ntrain/n2/b.JPEG,n2,n2,False\nval/n1/c.JPEG,n1,n1,True\n"
            },
        ),
        "d --labels noisy.csv",
        "train/a=n2 train/b=n2 val/c=n1",
        "--label-column noisy_labels_50",
    ),
    "iNaturalist": Layout(
        files_of(
            "d/train/00001_Apis/a.jpg d/train/00000_Bufo/b.jpg",
            {
                "t.json": coco(
                    "train/00001_Apis/a.jpg train/00000_Bufo/b.jpg",
                    [{"image_id": 10, "category_id": 1}, {"image_id": 11, "category_id": 0}],
                    {1: "Apis", 0: "Bufo"},
                )
            },
        ),
        "d --labels t.json",
        "train/b=Bufo train/a=Apis",
    ),
    "Roboflow's COCO": Layout(
        files_of(
            "d/train/a.jpg d/valid/a.jpg",
            {
                f"d/{split}/_annotations.coco.json": coco(
                    "a.jpg",
                    [{"image_id": 10, "category_id": key, "bbox": [1, 1, 2, 2]}],
                    {0: "gear", 1: "cap", 2: "vest"},
                )
                for split, key in (("train", 1), ("valid", 2))
            },
        ),
        "d",
        "train/a=cap valid/a=vest",
    ),
    "Roboflow's classes": Layout(
        files_of(
            "d/train/a.jpg d/test/b.jpg",
            {
                "d/train/_classes.csv": "filename, cap, vest\na.jpg, 0, 1\n",
                "d/test/_classes.csv": "filename, cap, vest\nb.jpg, 1, 1\n",
            },
        ),
        "d",
        "test/b=cap+vest train/a=vest",
    ),
    "Flickr8k, as on Kaggle": Layout(
        files_of(
            "d/a.jpg d/b.jpg",
            {
                "captions.txt": "image,caption\na.jpg,A dog runs .\n"
                'a.jpg,"A dog , wet ."\nb.jpg,Two men sit .\n'
            },
        ),
        "d --labels captions.txt",
        "a= b=",
    ),
    "UTKFace": Layout(
        files_of("d/26_1_0_2017.jpg d/3_0_2_2016.jpg"),
        "d",
        "26_1_0_2017=1 3_0_2_2016=0",
        r"--labels-from '^\d+_(\d)_'",
    ),
    "Waterbirds": Layout(
        files_of(
            "d/1.Auk/a.jpg d/2.Jay/b.jpg",
            {
                "d/metadata.csv": "img_id,img_filename,y,split,place,place_filename\n"
                "1,1.Auk/a.jpg,1,2,1,/o/ocean/7.jpg\n2,2.Jay/b.jpg,0,0,1,/l/lake/9.jpg\n"
            },
        ),
        "d --labels d/metadata.csv --label-column y",
        "0/b=0 2/a=1",
        "--split-column split",
    ),
    "Splits within classes": Layout(
        files_of("d/cat/train/1.jpg d/cat/val/2.jpg d/dog/train/3.jpg d/dog/val/4.jpg"),
        "d",
        "train/1=cat train/3=dog val/2=cat val/4=dog",
        noted_for="--labels-from '^(?P<label>[^/]+)/(?P<split>[^/]+)/'",
    ),
    "A zip from macOS": Layout(
        {
            "d.zip": zip_of(
                files_of(
                    "d/cat/1.jpg d/dog/2.jpg", {"__MACOSX/d/cat/._1.jpg": "x", "d/.DS_Store": "x"}
                )
            )
        },
        "d.zip",
        "1=cat 2=dog",
    ),
}


def run(command):
    return CliRunner().invoke(app, ["pack", *shlex.split(command)])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_download_packs_rightly_or_names_the_flag_that_works(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, layout.files))
    if flags := layout.refused_for or layout.noted_for:
        first = run(f"{layout.command} first")
        assert first.exit_code == bool(layout.refused_for), first.output
        assert (
            flags.split()[0] in first.output.partition("Error" if first.exit_code else "Notes")[2]
        )
    result = run(f"{layout.command} out {flags}")
    assert result.exit_code == 0, result.output
    assert labels_of("out") == layout.labels
    assert "Example: " in result.stdout or "have no labels" in result.stdout
