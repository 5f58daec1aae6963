-- Triggers note where each change lies, so that a build plans only the units within reach of it.

drop function note_input_change, note_new_result cascade;
drop procedure watch;
drop table input_change;
delete from stage_plan;

alter table stage_plan add reads text[] not null; -- The tables and the earlier stages whose changes bear on it.

-- Rows are only added, and then consumed by a build, so writers never wait for each other.
create table input_change (
    region_id integer not null references region on delete cascade,
    cause text not null, -- The table that changed, or the stage whose result did.
    image_id bigint, -- Its place is looked up later, since another transaction may be moving the image.
    west integer, -- Otherwise, the first and last squares of 64 m. With neither, the change is everywhere.
    south integer,
    east integer,
    north integer
);
create index on input_change (region_id);

-- No place on Earth is a million squares from the origin of a CRS.
create view changed_area as
select
    region_id, cause,
    coalesce(west, square_of(x), -1000000) as west, coalesce(south, square_of(y), -1000000) as south,
    coalesce(east, square_of(x), 1000000) as east, coalesce(north, square_of(y), 1000000) as north
from input_change
left join lateral (select x, y from image where id = image_id offset 0) image on true
where image_id is null or x is not null;

-- The squares that have changed since a stage was planned. Only the build that holds the region writes here.
create table plan_change (
    region_id integer not null,
    stage text not null,
    west integer not null,
    south integer not null,
    east integer not null,
    north integer not null,
    primary key (region_id, stage, west, south, east, north),
    foreign key (region_id, stage) references stage_plan on delete cascade
);

create function note_new_result() returns trigger language plpgsql set search_path = urbanloc as $$
declare
    size float8 := 2 ^ new.level;
begin
    insert into input_change values (
        new.region_id, new.stage, new.image_id, square_of(new.x * size), square_of(new.y * size),
        square_of((new.x + 1) * size - 1), square_of((new.y + 1) * size - 1)
    );
    return null;
end $$;

create trigger note_new_result after update of result_id on unit for each row
when (old.result_id is distinct from new.result_id) execute function note_new_result();

-- Its argument selects a region, an image and a box for the rows in `changed`, which are both the old and the new.
create function note_input_change() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    execute format(
        'with changed as (%s) insert into input_change '
        'select distinct region_id, %L, image_id::bigint, square_of((bounds[1])[0]), square_of((bounds[1])[1]), '
        '    square_of((bounds[0])[0]), square_of((bounds[0])[1]) '
        'from (%s) place (region_id, image_id, bounds) where region_id in (select id from region)',
        case tg_op
            when 'INSERT' then 'table new_rows'
            when 'DELETE' then 'table old_rows'
            else 'table old_rows union all table new_rows'
        end,
        tg_table_name, tg_argv[0]
    );
    return null;
end $$;

-- Call this for every ingested table that a plan reads. By default, a change to it bears on the whole region.
create procedure watch(input regclass, places text default 'select region_id, null, null::box from changed')
language plpgsql as $$
declare
    event text;
    tables text;
begin
    for event, tables in values
        ('insert', 'new table new_rows'), ('update', 'old table old_rows new table new_rows'), ('delete', 'old table old_rows')
    loop
        execute format(
            'create trigger note_%1$s after %1$s on %2$s referencing %3$s execute function note_input_change(%4$L)',
            event, input, tables, places
        );
    end loop;
end $$;

call watch('image', 'select region_id, null, box(point(x, y)) from changed where x is not null');
call watch('raster_tile', 'select region_id, null, bounds from changed');
call watch('building', 'select region_id, null, bounds from changed');
call watch('control_point', 'select region_id, unnest(image_ids), null::box from changed');
call watch('detection', '
    select (select region_id from image where id = image_id), image_id, null::box
    from (select distinct image_id from changed where source_id is not null) images
');
call watch('inspection', '
    select (select region_id from image where id = image_id), image_id, null::box from changed where source_id is not null
');
call watch('example');
call watch('sign_picture');
call watch('token', 'select id, null, null::box from region');

-- The units of an image that has lost its position lie in no square, so only a plan of the whole region drops them.
create function note_lost_position() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    insert into input_change values (new.region_id, 'image');
    return null;
end $$;

create trigger note_lost_position after update of x on image for each row
when (old.x is not null and new.x is null) execute function note_lost_position();

create index on image (region_id) where blob is not null and x is not null;
