import statistics

from torchvision.datasets import ImageFolder

from fastload._diagnose.measure.synthetic import write_synthetic_folder


def test_it_is_an_image_folder_with_imagenets_sizes(tmp_path):
    write_synthetic_folder(tmp_path, 20)
    dataset = ImageFolder(tmp_path)
    assert (len(dataset), len(dataset.classes)) == (20, 10)
    assert {image.size for image, _ in dataset} == {(500, 375)}
    contents = {file.read_bytes() for file in tmp_path.rglob("*.jpg")}
    assert len(contents) == 20
    assert 100_000 < statistics.mean(map(len, contents)) < 120_000
