-- named --
select name, id, uid, stamp, tags, blob, object_url, object_version, captured_at, lon, lat
from image
where source_id = %(source)s and name = any(%(names)s) and not is_superseded;

-- with_uids --
select uid, source_id, name, location, options -> 'only' as only
from image
join source on source.id = image.source_id
where image.region_id = %(region)s and uid = any(%(uids)s);

-- change_uid --
-- Not if the photo has just been found under another name.
update image set uid = %(uid)s where id = %(image)s and name = %(name)s;

-- supersede --
-- Without a clock, photos count as taken in the order of their names, so each set that had these names is a sequence.
update image set is_superseded = true, sequence = sequence || case when captured_at is null then ' #' || (
    select count(*) from image where source_id = %(source)s and name = %(name)s
) else '' end
where source_id = %(source)s and name = %(name)s and uid <> %(uid)s and not is_superseded;

-- in_place --
select id, uid, name, stamp, blob, object_url, object_version, is_superseded
from image
where source_id = %(source)s and object_url is not null and blob is not null;

-- drop_pixels --
update image set blob = null where id = any(%(images)s::bigint[]);
