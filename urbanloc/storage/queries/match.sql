-- plan --
select %(level)s::int as level, tile.x, tile.y, jsonb_build_object(
    'images', sum(image.digest),
    'features', sum(hashint8extended(features.digest, image.id))
) || jsonb_strip_nulls(jsonb_build_object(
    -- As text, because the hash of a number in jsonb ignores its sign.
    'rigs', sum(hash_record_extended(row(image.id, rig::text), 0)) filter (where rig is not null)
)) as inputs
from nearby_image image
left join lateral (
    select digest from unit join result on result.id = unit.result_id where image_id = image.id and stage = 'features' offset 0
) features on true
cross join tiles_near(image.x, image.y, %(level)s, %(match_halo)s) tile
where image.blob is not null
group by tile.x, tile.y
having bool_or(in_tile(image.x, image.y, %(level)s, tile.x, tile.y));
