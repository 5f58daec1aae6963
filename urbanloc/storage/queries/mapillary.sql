-- begin_listing --
select pg_advisory_lock(hashtext('urbanloc.mapillary'));

-- end_listing --
select pg_advisory_unlock(hashtext('urbanloc.mapillary'));

-- tiles --
select tile, etag, digest, coalesce(fresh_until > now(), false) as is_fresh from listed_tile where source_id = %(source)s;

-- remember_tile --
insert into listed_tile values (%(source)s, %(tile)s, %(etag)s, %(digest)s, now() + interval '3 days')
on conflict (source_id, tile) do update
set (etag, digest, fresh_until) = (excluded.etag, excluded.digest, excluded.fresh_until);

-- expire_tiles --
update listed_tile set fresh_until = null where source_id = %(source)s;

-- replace_listing --
with unlisted as (
    delete from listed_image
    where source_id = %(source)s and tile = %(tile)s and %(is_whole)s
      and not exists (select from unnest(%(uids)s::text[]) new where new = uid)
)
insert into listed_image (source_id, tile, uid, captured_at, organization)
select %(source)s, %(tile)s, * from unnest(%(uids)s::text[], %(times)s::timestamptz[], %(organizations)s::text[])
on conflict (source_id, uid) do update set organization = excluded.organization
where listed_image.organization is distinct from excluded.organization;

-- stored --
-- Those that lack the same things come together, so that a batch asks for no more than it needs.
select uid, pose_source = 'gps' as lacks_pose, blob is null as lacks_pixels, has_detections is false as lacks_detections
from image
left join listed_image using (source_id, uid)
where source_id = %(source)s
order by 2, 3, 4, 1;

-- mark_outdated --
update listed_image set outdated = true where source_id = %(source)s and uid = any(%(uids)s);

-- wanted --
select listed.uid, count(*) over () as total
from listed_image listed
left join image on image.region_id = %(region)s and image.uid = listed.uid
where listed.source_id = %(source)s and set_aside is null
  and not exists (select from deleted_photo where (region_id, uid) = (%(region)s, listed.uid))
  and (image.id is null or image.source_id = listed.source_id and outdated)
  and coalesce(listed.captured_at >= %(start)s::timestamptz, true)
  and coalesce(listed.captured_at < %(end)s::timestamptz, true)
  and (cardinality(%(organizations)s::text[]) = 0 or organization = any(%(organizations)s::text[]))
  and (cardinality(%(creators)s::text[]) = 0 or coalesce(creator && %(creators)s::text[], true))
order by listed.uid;

-- pixels --
select uid, blob, width, height from image where source_id = %(source)s and uid = any(%(uids)s) and blob is not null;

-- note --
update listed_image
set captured_at = %(captured_at)s, creator = %(creator)s, set_aside = %(set_aside)s,
    has_detections = %(has_detections)s, outdated = false
where source_id = %(source)s and uid = %(uid)s;

-- mark_inspected --
-- An empty list of detections may only mean that Mapillary has not looked yet, unless the rest of the sequence has some.
-- It has no join, because the tables were just filled, and without statistics a join can take cubic time.
insert into inspection (image_id, source_id, classes)
select id, source_id, %(classes)s
from image
where source_id = %(source)s and (sequence in (
    select sequence from image
    where source_id = %(source)s
      and (select has_detections from listed_image where (source_id, uid) = (image.source_id, image.uid))
)) is true
on conflict do nothing;

-- count_listed --
select count(*) from listed_image where source_id = %(source)s and uid = any(%(uids)s);

-- count_stored --
select count(*) filter (where uid = any(%(uids)s)) as among, count(*) as total from image where source_id = %(source)s;

-- forget --
with noted as (
    update listed_image set set_aside = 'gone' where source_id = %(source)s and uid = any(%(uids)s)
)
delete from image where source_id = %(source)s and uid = any(%(uids)s);

-- has_images --
select exists (
    select from listed_image listed
    join image on image.region_id = %(region)s and image.uid = listed.uid
    where listed.source_id = %(source)s
);
