-- Planning a stage reads all its inputs. These tables tell a build which stages it need not plan again.

-- While a stage has a row here and no `input_change` bears on it, `unit.wanted` is what its plan would give.
create table stage_plan (
    region_id integer not null references region on delete cascade,
    stage text not null,
    made_with text not null, -- A hash of the code and the settings.
    units bigint not null,
    primary key (region_id, stage)
);

-- Rows are only added, and then consumed by a build, so writers never wait for each other.
create table input_change (
    region_id integer not null references region on delete cascade,
    stage text -- Whose results changed. Null for ingested data.
);
create index on input_change (region_id, stage);

create function note_new_result() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    insert into input_change values (new.region_id, new.stage);
    return null;
end $$;

create trigger note_new_result after update of result_id on unit for each row
when (old.result_id is distinct from new.result_id) execute function note_new_result();

-- Its argument selects the regions of the rows in `changed`.
create function note_input_change() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    execute format('insert into input_change select id from region where id in (%s)', tg_argv[0]);
    return null;
end $$;

-- Call this for every ingested table that a plan reads.
create procedure watch(input regclass, regions text default 'select region_id from changed') language plpgsql as $$
declare
    event text;
begin
    foreach event in array array['insert', 'update', 'delete'] loop
        execute format(
            'create trigger note_%1$s after %1$s on %2$s referencing %3$s table as changed '
            'execute function note_input_change(%4$L)',
            event, input, case event when 'delete' then 'old' else 'new' end, regions
        );
    end loop;
end $$;

call watch('image');
call watch('raster_tile');
call watch('building');
call watch('detection', 'select region_id from source where id in (select source_id from changed)');
call watch('inspection', 'select region_id from source where id in (select source_id from changed)');
create trigger note_delete after delete on source referencing old table as changed
execute function note_input_change('select region_id from changed');

create function changed_inputs(wanted jsonb, built_from jsonb) returns text language sql immutable parallel safe as $$
    select string_agg(key, ', ' order by key) || ' changed'
    from jsonb_object_keys(wanted || built_from) key
    where wanted -> key is distinct from built_from -> key
$$;

-- Null for a unit that is up to date.
create function stale_reason(wanted jsonb, built_from jsonb, error text, is_set_aside boolean)
returns text language sql immutable parallel safe as $$
    select case
        when built_from = wanted then null
        when is_set_aside then 'set aside'
        when error is not null then 'failed last time'
        when built_from is null then 'new'
        else urbanloc.changed_inputs(wanted, built_from)
    end
$$;
