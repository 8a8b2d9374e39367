# A template for your own copies of miniImageNet, CUB, Cars, Places and Plantae, which CarbonBench
# cannot fetch for you. Mend the paths, and remove the tasks whose data you lack.
# `carbonbench data inspect PATH` shows how a copy is read.
#
# The paths below are folders with base.json, val.json and novel.json, as the scripts of Chen et
# al. (2019) and Tseng et al. (2020) write them. Add `root: FOLDER` if the images have moved since.
# These work too:
#   {path: mini-imagenet}                       train.csv, val.csv, test.csv and images/
#   {path: mini-imagenet}                       train/, val/ and test/, each with class folders
#   {path: CUB_200_2011/images, lists: splits}  class folders; splits/ lists each part's classes
# With class folders and no lists, drop `split: official` and `parts`.
name: cross_domain_images
tasks:
  mini_imagenet:
    dataset: filelists/miniImagenet
    regime: cross_label
    split: official
    ways: 5
    queries: 16
    episodes: 1000
    grid: {shots: [1, 5]}
  cub:
    dataset: {path: filelists/cub, parts: [test]}
    <<: &from_mini_imagenet
      regime: cross_domain
      source: {path: filelists/miniImagenet, parts: [train]}
      split: {dev: 0}
      ways: 5
      queries: 16
      episodes: 1000
      grid: {shots: [1, 5]}
  cars:
    dataset: {path: filelists/cars, parts: [test]}
    <<: *from_mini_imagenet
  places:
    dataset: {path: filelists/places, parts: [test]}
    <<: *from_mini_imagenet
  plantae:
    dataset: {path: filelists/plantae, parts: [test]}
    <<: *from_mini_imagenet
# These backbones have seen ImageNet, so miniImageNet's test classes are not new to them, and scores
# do not compare with those of papers that train on the base classes alone.
# A study of this size needs a GPU.
methods:
  simpleshot:
    grid: {backbone: [microsoft/resnet-50, facebook/dinov2-small]}
  linear_probe:
    backbone: facebook/dinov2-small
  lora:
    backbone: facebook/dinov2-small
    episodes: 200  # it runs the model in each, while the others look up their embeddings
    grid: {steps: [5, 20]}
protocol: {shard_size: 100}
analysis:
  costs:
    joules: {budgets: [10, 100, 1000], range: [1, 10000]}
