-- Blobs that no row may name, so that collecting them never lists the store. A key may have several rows.
create table loose_blob (
    key text not null,
    is_unfinished boolean not null, -- About to be written, and not named since. Otherwise a row has let go of it.
    since timestamptz not null default clock_timestamp(),
    prefix text generated always as (split_part(key, '/', 1)) stored
);
create index on loose_blob (key);
create index on loose_blob (since);

-- On every table with a column `blob` of type `blob_key`.
create function track_blob() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    if old.blob is not distinct from new.blob then
        return null;
    end if;
    insert into loose_blob (key, is_unfinished) select old.blob, false where old.blob is not null;
    delete from loose_blob
    where ctid = any(array(select ctid from loose_blob where key = new.blob and is_unfinished for update skip locked));
    return null;
end $$;

create trigger track_blob after insert or delete or update of blob on image for each row execute function track_blob();
create trigger track_blob after insert or delete or update of blob on result for each row execute function track_blob();
create trigger track_blob after insert or delete or update of blob on raster_tile
for each row execute function track_blob();

-- A hold is a shared advisory lock on a region's prefix, or on '' for all, whose second key says when it began.
create function hold_key(prefix text) returns integer language sql immutable as $$
    select (hashtext(prefix) & 1073741823) - 1073741824
$$;

create function holds_on(prefix text) returns table (pid integer, since timestamptz) language sql
set search_path = urbanloc as $$
    select pid, to_timestamp(objid::bigint * 60)
    from pg_locks
    where locktype = 'advisory' and objsubid = 2 and classid::integer in (hold_key(prefix), hold_key(''))
      and database = (select oid from pg_database where datname = current_database())
$$;

-- Nothing needs what was let go before this. The margin is for short queries, which take no hold, and for work whose
-- hold a restart of the server has ended.
create function horizon(prefix text) returns timestamptz language sql set search_path = urbanloc as $$
    select least(
        now(),
        (select min(since) from holds_on(prefix)),
        (
            select min(started_at) from job join region on region.name = job.region
            where status = 'running' and region.prefix::text = horizon.prefix
        )
    ) - interval '6 hours'
$$;
