#!/bin/sh
# A step of the fault suite's flows. Its payload is a string: FLOW FATE, and for a `part` the name of its step.
read -r payload
# shellcheck disable=SC2046 # The words are meant to be split.
set -- $(echo "$payload" | tr -d '"')
flow=$1 fate=$2 step=${3:-$CRONCE_JOB_TYPE} seconds=0 failures=0

child() {
  echo "{\"enqueue\": [{\"type\": \"part\", \"payload\": \"$flow $fate $1\"}]}" >>"$CRONCE_REPLY"
}

# The replies come first, so that a fault can strike between them and the success.
case $step-$fate in
  split-*) child part1 && child part2 && seconds=0.1 ;;
  part1-*) child part3 && failures=1 ;;
  left-doomed) echo '{"retry": false}' >>"$CRONCE_REPLY" && failures=999 ;;
  right-*) seconds=0.2 ;;
esac
exec sh job.sh "$flow.$step" "$seconds" "$failures" none
