-- hold --
select minute, pg_advisory_lock_shared(hold_key(%(prefix)s), minute)
from (select floor(extract(epoch from clock_timestamp()) / 60)::integer as minute) now;

-- release --
select pg_advisory_unlock_shared(hold_key(%(prefix)s), %(minute)s);

-- announce --
-- Waits for a collector that is deleting a key. Only taking a key back from collection needs to wait for the disk.
-- Rows are locked in order, so that two writers of the same bytes cannot deadlock.
with taken_back as (
    delete from loose_blob
    where ctid = any(array(select ctid from loose_blob where key = any(%(keys)s::text[]) order by key, ctid for update))
    returning 1
)
insert into loose_blob (key, is_unfinished)
select key, true
from set_config('synchronous_commit', case when exists (select from taken_back) then 'on' else 'off' end, true),
    unnest(%(keys)s::text[]) as announced (key);

-- due --
-- For each prefix with loose blobs, the time before which they may go, and before which those that were let go may.
-- What a user has just removed goes at once, unless someone else is at work in the region.
with prefixes as (
    select distinct prefix from loose_blob where since < now() - interval '6 hours'
    union
    select %(removed_from)s::text where %(removed_from)s::text is not null
), idle as (
    select prefix, prefix is not distinct from %(removed_from)s::text
        and not exists (select from holds_on(prefix) where pid <> pg_backend_pid()) as at_once
    from prefixes
)
select
    prefix,
    case
        when at_once and not exists (select from region where region.prefix::text = idle.prefix) then clock_timestamp()
        else horizon(prefix)
    end as unfinished_before,
    case when at_once then clock_timestamp() else horizon(prefix) end as let_go_before
from idle;

-- take --
-- The rows stay locked until their blobs are deleted, and come back if that fails.
delete from loose_blob
where ctid = any(array(
    select ctid from loose_blob
    where prefix = %(prefix)s and since < %(let_go_before)s and (not is_unfinished or since < %(unfinished_before)s)
    limit 1000
    for update skip locked
))
returning key;

-- unneeded --
select key from unnest(%(keys)s::text[]) as taken (key)
where not exists (select from ({named}) named where blob = taken.key)
  and not exists (
      select from loose_blob
      where loose_blob.key = taken.key
        and since >= case when is_unfinished then %(unfinished_before)s else %(let_go_before)s end
  );

-- tables --
select relname
from pg_attribute
join pg_class on pg_class.oid = attrelid
where atttypid = 'urbanloc.blob_key'::regtype and relkind = 'r' and not attisdropped;

-- named_in --
select blob from {table}

-- original --
select object_url, object_version from image where blob = %(key)s and object_url is not null;

-- all_named --
-- But for the photos that are used in place, or were so when a refresh changed them.
select distinct blob as key
from ({named}) named
where blob is not null and not exists (select from image where image.blob = named.blob and object_url is not null)
  and blob not in (
      select blob from journal
      where blob is not null and old ->> 'object_url' is not null and not exists (select from image where image.blob = journal.blob)
  );
