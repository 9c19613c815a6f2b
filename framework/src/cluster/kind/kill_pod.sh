#!/bin/sh
# Runs inside a node. Kills the containers of the pod with this UID, and prints "ended" if none runs any more.
set -eu
export CONTAINERD_NAMESPACE=k8s.io
# The kubelet may start another container meanwhile, and a killed one takes a moment to end.
killed=
for _ in 1 2 3 4 5; do
  ids=$(ctr containers list --quiet "labels.\"io.kubernetes.pod.uid\"==$1")
  [ -n "$ids" ] || exit 0
  tasks=$(ctr tasks list)
  running=$(echo "$tasks" | grep -F "$ids" | grep -v STOPPED | cut -d ' ' -f 1)
  if [ -z "$running" ]; then
    # With no task to kill, the kubelet may be just about to start one.
    [ -z "$killed" ] || echo ended
    exit 0
  fi
  for id in $running; do
    # It fails for one that has just stopped.
    ctr tasks kill --signal SIGKILL --all "$id" &
  done
  wait
  killed=yes
done
