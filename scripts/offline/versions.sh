# shellcheck shell=bash disable=SC2034,SC2154
# What the offline node image is made of. Sourced after machine.sh.
default_kubernetes=1.34.3
kind=0.31
case ${KINDTEST_OFFLINE_KUBERNETES:-1.34} in
  1.31) kubernetes=1.31.4 ;;
  1.32) kubernetes=1.32.3 ;;
  1.33) kubernetes=1.33.4 ;;
  1.34) kubernetes=$default_kubernetes ;;
  *) fail "KINDTEST_OFFLINE_KUBERNETES is '$KINDTEST_OFFLINE_KUBERNETES'; set it to 1.31, 1.32, 1.33 or 1.34, or unset it" ;;
esac
node_image=localhost/offline-node:v$kubernetes
# Another version's programs and stamps lie beside the default's, under names that end in this.
variant=
[[ $kubernetes == "$default_kubernetes" ]] || variant=-$kubernetes
