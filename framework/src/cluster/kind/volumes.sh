#!/bin/sh
# Runs inside a node for as long as that does. Makes and removes the folders of the host-path provisioner's volumes.
root=/tmp/hostpath_pv
# /tmp is in memory, and may forbid running programs.
mkdir -p "$root" /var/hostpath_pv
mount --bind /var/hostpath_pv "$root"
while :; do
  kubectl --kubeconfig /etc/kubernetes/kubelet.conf get persistentvolumes --watch --output-watch-events \
    -o 'jsonpath={.type} {.object.spec.persistentVolumeReclaimPolicy} {.object.spec.hostPath.path}{"\n"}' |
    while read -r event policy path; do
      case ${path#"$root"/} in "" | *[!0-9a-f-]*) continue ;; esac
      case "$event $policy" in
        "ADDED "*) mkdir -p "$path" && find "$path" -maxdepth 0 -empty -exec chmod 777 {} + ;;
        "DELETED Delete") rm -rf "$path" ;;
      esac
    done
  sleep 1
done >/dev/null 2>&1
