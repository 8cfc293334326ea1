#!/bin/sh
# The steps of one night share a folder. With several hosts, that must be storage which all of them reach.
set -eu
work=work/$CRONCE_FLOW

case $1 in
  extract)
    mkdir -p "$work"
    cp orders.csv "$work/orders.csv"
    ;;
  amounts)
    awk -F, 'NR == FNR { rate[$1] = $2; next } { printf "%s,%.2f\n", $1, $3 * rate[$2] }' \
      rates.csv "$work/orders.csv" >"$work/amounts.csv"
    ;;
  regions)
    awk -F, 'NR == FNR { region[$1] = $2; next } { print region[$2] }' \
      regions.csv "$work/orders.csv" >"$work/regions.csv"
    ;;
  load)
    # Every step has the tick of its root, which a backfill sets to a past night.
    paste -d, "$work/amounts.csv" "$work/regions.csv" | sed "s/^/${CRONCE_TICK:-by hand},/" >>warehouse.csv
    ;;
esac
