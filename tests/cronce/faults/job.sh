#!/bin/sh
# The fault suite's job. It writes its own history, and asks the kernel whether it is alone.
# Arguments, or the payload's "do": NAME SECONDS FAILURES RESOURCE
if [ $# -eq 0 ]; then
  read -r payload
  words=${payload#*\"do\":\"}
  # shellcheck disable=SC2086 # The words are meant to be split.
  set -- ${words%%\"*}
fi
name=$1 seconds=$2 failures=$3 resource=$4 company=alone
attempt="$name ${CRONCE_IDEMPOTENCY_KEY:-$name} $resource $CRONCE_FENCE"

# Every process of the tree inherits these locks, so they are free only when all of it is dead.
exec 8>>"witnesses/$name" 9>>"witnesses/$resource"
flock -n 8 || company=overlap
case $resource in
  none) ;;
  pair) flock -n 9 || { exec 9>>witnesses/pair-2 && flock -n 9; } || company=overlap ;;
  *) flock -n 9 || company=overlap ;;
esac
echo "start $attempt $company" >>history
if [ "${CRONCE_JOB_TYPE:-}" = throttled ]; then
  # Without libfaketime, date tells the true time on every host.
  now=$(env -u LD_PRELOAD date +%s%3N) && echo "$name $CRONCE_ATTEMPT $now" >>start-times
fi

if [ "$seconds" != 0 ]; then
  setsid sleep 600 &
  sleep "$seconds"
  kill $!
  # A worker's guardian does not wait for it, and until it is dead it has the locks.
  wait
fi
[ "${CRONCE_ATTEMPT:-1}" -gt "$failures" ] || exit 1
echo "end $attempt $company" >>history
