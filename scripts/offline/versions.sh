# shellcheck shell=bash disable=SC2034
# What the offline node image is made of.
kubernetes=1.34.3
kind=0.31
node_image=localhost/offline-node:v$kubernetes
