#!/bin/sh
# Posts a letter through a mailbox's HTTP API, waits until it is delivered, and empties the inbox.
#
#     MAIL_TOKEN=... sh letters.sh NODE_URL ADDRESS FILE FOLDER
#
# It shows the API of ../mail-programs.md, and needs curl and jq.
set -eu
url=$1/api/v1 to=$2 file=$3 folder=$4

# The token comes on standard input, since other users can see a command line.
api() {
    echo "Authorization: Bearer $MAIL_TOKEN" | curl --silent --show-error --fail-with-body --header @- "$@"
}

# With its key, a request that curl repeats still posts one letter.
id=$(api --retry 5 --header "Idempotency-Key: $(date +%s)-$$" --data-binary "@$file" \
    --url-query "to=$to" --url-query "name=${file##*/}" "$url/letters" | jq -er .id)

while stage=$(api "$url/letters/$id" | jq -er .stage) && [ "$stage" = waiting ] || [ "$stage" = posted ]; do
    sleep 1
done
echo "$stage"

mkdir -p "$folder"
for number in $(api "$url/inbox" | jq '.[].number'); do
    api --output "$folder/$number" "$url/inbox/$number"
    api --request DELETE "$url/inbox/$number"
done
