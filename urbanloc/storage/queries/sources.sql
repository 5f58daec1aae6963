-- take_turn --
select pg_advisory_lock(hashtext('urbanloc.source'), hashtext(%(source)s));

-- end_turn --
select pg_advisory_unlock(hashtext('urbanloc.source'), hashtext(%(source)s));

-- find --
select id, region_id, options, reading, last_lines, confined_to
from source
where (region_id, kind, location) = (%(region)s, %(kind)s, %(location)s);

-- begin --
insert into source (region_id, kind, location, options)
values (%(region)s, %(kind)s, %(location)s, %(options)s)
on conflict (region_id, kind, location) do update
set options = excluded.options, reading = null,
    checked_at = case when source.options = excluded.options then source.checked_at end
returning id, region_id;

-- undo --
-- Options that came to nothing are not those of the next refresh.
update source set options = %(options)s where id = %(source)s;

-- forget --
delete from source where id = %(source)s and not exists (select from source file where file.folder_id = source.id);

-- unsettle --
update source set reading = null where region_id = %(region)s;

-- finish --
-- Readers of images leave the extent out: it is that of the images. If these were only `added` to, those suffice.
update source
set read_at = case when %(is_listed)s then now() else read_at end,
    reading = %(reading)s,
    held = null,
    node = %(node)s,
    last_lines = %(last_lines)s,
    folder_id = coalesce(%(folder)s, folder_id),
    images_digest = case when is_whole then images.digest else images_digest + coalesce(images.digest, 0) end,
    extent = coalesce(
        st_geomfromwkb(%(extent)s, 4326),
        case when is_whole then images.extent else st_envelope(st_collect(images.extent, source.extent)) end,
        source.extent
    )
from (
    select %(added)s::bigint[] is null as is_whole, sum(digest) as digest, st_setsrid(st_extent(geom), 4326) as extent
    from image
    where case when %(added)s::bigint[] is null then source_id = %(source)s else id = any(%(added)s) end
) images
where id = %(source)s;

-- touch --
update source set read_at = now(), node = %(node)s where %(source)s in (id, folder_id);

-- state_of_images --
select coalesce(sum(images_digest), 0) from source where region_id = %(region)s and id <> %(source)s;

-- state_of_heights --
select count(*) || ':' || coalesce(sum(digest), 0) from raster_tile where region_id = %(region)s and layer <> 'ortho';

-- confine --
-- Single photos are remembered by their folder.
update source set confined_to = %(prefixes)s
from region, unnest(%(paths)s::text[]) path
where region.id = region_id and (region.name, kind) = (%(region)s, %(kind)s) and location like '/%%'
  and (location = path or kind = 'photos' and location = regexp_replace(path, '/[^/]*$', ''));
