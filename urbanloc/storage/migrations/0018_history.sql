-- History: what each build changed, why objects left the map, and the journal that a rollback undoes.

alter table region add held text; -- What the build that is held would change.
alter table source add held text; -- What its last reading would have changed, if that was held.
alter table source add last_lines jsonb; -- The stamp and the last line of each of its text files, by name.

-- The state of a region as a refresh began. Ids rise with time.
create table checkpoint (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    created_at timestamptz not null default now(),
    has_changes boolean not null default false, -- Whether its own refresh changed inputs or the map.
    is_finished boolean not null default false -- A refresh that was held or killed is finished by the next one.
);
create index on checkpoint (region_id);

-- Each row as it was at a checkpoint, recorded by its first change. A session records only while its setting
-- `urbanloc.checkpoint` names one.
create table journal (
    checkpoint_id bigint not null references checkpoint on delete cascade,
    source_id integer references source on delete cascade, -- The source whose reading changed it. Null for a build.
    relation text not null,
    key jsonb, -- Null for the rows of a result, which never change, and are only deleted with it.
    old jsonb, -- Null for a row that is new.
    blob blob_key,
    unique (checkpoint_id, relation, key)
);
create index on journal (source_id) where source_id is not null;
create index on journal (blob) where blob is not null;

-- A refresh reads a source in one transaction. If that locked a key's announcement, the reader's own threads and
-- workers would wait for ever to announce the same bytes again. Collection finds the key named, and spares it.
create or replace function track_blob() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    if old.blob is not distinct from new.blob then
        return null;
    end if;
    insert into loose_blob (key, is_unfinished) select old.blob, false where old.blob is not null;
    if coalesce(current_setting('urbanloc.source', true), '') = '' then
        delete from loose_blob where ctid = any(array(
            select ctid from loose_blob where key = new.blob and is_unfinished for update skip locked
        ));
    end if;
    return null;
end $$;
create trigger track_blob after delete on journal for each row when (old.blob is not null) execute function track_blob();

-- Its arguments are the columns of the table's key. Geometries are kept as text, since GeoJSON would round them.
create function record_in_journal() returns trigger language plpgsql set search_path = urbanloc, public as $$
declare
    key text := (select 'jsonb_build_object(' || string_agg(format('%L, %1$I', name), ', ') || ')' from unnest(tg_argv) name);
    shapes text := (
        select string_agg(format('%L, %1$I::text', attname), ', ')
        from pg_attribute where attrelid = tg_relid and atttypid = 'geometry'::regtype and not attisdropped
    );
begin
    execute format(
        'insert into journal select $1, $2, %L, key, old, old ->> ''blob'' '
        'from (select %s::jsonb as key, %s::jsonb as old from changed) rows on conflict do nothing',
        tg_table_name, coalesce(key, 'null'),
        case tg_op when 'INSERT' then 'null' else format('(to_jsonb(changed) || jsonb_build_object(%s))', shapes) end
    ) using current_setting('urbanloc.checkpoint')::bigint, nullif(current_setting('urbanloc.source', true), '')::integer;
    return null;
end $$;

-- Call this for every table of a region's inputs or map. Give the key's columns, or none for a result's rows.
create procedure journal(relation regclass, variadic key text[] default '{}') language plpgsql as $$
declare
    event text;
begin
    foreach event in array case key when '{}' then array['delete'] else array['insert', 'update', 'delete'] end loop
        execute format(
            'create trigger journal_%1$s after %1$s on %2$s referencing %3$s table as changed '
            'when (current_setting(''urbanloc.checkpoint'', true) <> '''') execute function record_in_journal(%4$s)',
            event, relation, case event when 'insert' then 'new' else 'old' end,
            (select string_agg(quote_literal(name), ', ') from unnest(key) name)
        );
    end loop;
end $$;

call journal('image', 'id');
call journal('detection', 'id');
call journal('inspection', 'image_id', 'source_id', 'result_id');
call journal('listed_tile', 'tile', 'source_id');
call journal('listed_image', 'uid', 'source_id');
call journal('raster_file', 'id');
call journal('raster_tile', 'id');
call journal('building_file', 'id');
call journal('building', 'id');
call journal('asset', 'id');
call journal('unit', 'id');
call journal('object', 'id');
call journal('sighting', 'detection_id');
call journal('change', 'id');
call journal('result');
call journal('matched_image');
call journal('pose');
call journal('left_out');
call journal('candidate');
call journal('covered');
call journal('reference');
call journal('street_tile');
call journal('street_word');
call journal('instance');

-- The rows of a table that a source's reading has changed or deleted, as they were. Pass null::TABLE.
create function rows_before(kind anyelement, checkpoint bigint, source integer) returns setof anyelement
language sql stable as $$
    select (jsonb_populate_record(kind, old)).*
    from urbanloc.journal
    where (checkpoint_id, source_id) = (checkpoint, source) and old is not null
      and relation = (select relname from pg_class where reltype = pg_typeof(kind))
$$;

alter table build
    add kind text not null default 'build' check (kind in ('build', 'refresh', 'rollback')),
    add inputs jsonb,
    add units jsonb,
    add objects_added integer,
    add objects_removed integer,
    add objects_moved integer,
    add held text,
    add rolled_back_at timestamptz;

create view public.builds as
select
    build.id, region.name as region, kind,
    case
        when rolled_back_at is not null then 'rolled_back'
        when build.held is not null then 'held'
        when finished_at is not null then 'published'
        else 'unfinished'
    end as status,
    started_at, finished_at, objects_added, objects_removed, objects_moved, inputs, units, build.held,
    region.area as geom
from build
join region on region.id = build.region_id;

comment on view public.builds is 'Every build, refresh and rollback, with what it changed.';
comment on column public.builds.kind is 'build, refresh or rollback.';
comment on column public.builds.status is 'published, held, rolled_back, or unfinished while it runs or if it was stopped.';
comment on column public.builds.objects_moved is 'How many objects moved by more than a metre.';
comment on column public.builds.inputs is 'What a refresh added, updated and removed in the sources.';
comment on column public.builds.units is 'How many units of each stage it computed.';
comment on column public.builds.held is 'What it would have changed, if it was held.';
comment on column public.builds.geom is 'The region''s area, if it was given one.';

alter table change
    add reason text,
    drop constraint change_kind_check,
    add check (kind in ('appeared', 'moved', 'gone', 'found', 'withdrawn', 'merged'));

create or replace view public.object_changes as
select
    change.id, region.name as region, change.object_id, kind as change, coalesce(verdict.class, change.class) as class,
    coalesce(verdict.label, change.label) as label, change.geom, from_lon, from_lat, distance_m, before_at, after_at,
    build_id as build, built_at, reason
from change
join region on region.id = change.region_id
join object on object.id = change.object_id
left join verdict on verdict.object_id = change.object_id
where case
    when is_rejected is null then object.status in ('present', 'gone', kind)
    else not is_rejected and kind not in ('gone', 'withdrawn')
end;

comment on view public.object_changes is 'What appeared, moved or went in the street, and what joined or left the map.';
comment on column public.object_changes.change is
    'appeared, moved or gone, in the street; found, withdrawn or merged, on the map alone.';
comment on column public.object_changes.reason is 'Why an object was withdrawn, or which object it was merged into.';
