#!/bin/sh
# sh with_jq.sh EXPERIMENT
for lr in 0.001 0.01; do
    for hidden in '[32]' '[128]'; do
        orchestrator run "$1" -q --set "optimizers.adam.lr=$lr" --set "model.hidden=$hidden" |
            jq --argjson lr "$lr" --argjson hidden "$hidden" \
                '{$lr, $hidden, value: .objective.value, test: .metrics.test, run_dir}'
    done
done | jq --slurp 'map(select(.value != null)) | min_by(.value)'
